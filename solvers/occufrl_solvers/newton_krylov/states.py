"""One layer of the backward pass: v(x) with Σ_a (φ′)⁻¹(v(x) − Q(x,a)) = e^u(x).

Each function reads Q from `work.action_values`. It writes v, the policy, and for the Jacobian the
inverse curvature s = 1/(qφ″(q)) of each pair and 1/Σπs of each state.
"""

import math

from occufrl.jit.compiling import for_floats_only, inlined, leaf
from occufrl.jit.lanes import any_lane, where
from occufrl.jit.loops import short_range
from occufrl.jit.vectors import exp_or_zero, logarithm
from occufrl.passes.layered import TINY, softmax_rows
from occufrl.solving import Floats, Network, Powers
from occufrl_solvers.newton_krylov.workspace import Work

_MAX_STEPS = 60
# From this close to a root, one linear correction leaves an error near 1e-13.
_CLOSE = 5e-7


@inlined
def softmin_layer(net: Network, h: int, weight: float, u: Floats, work: Work) -> None:
    """φ = weight·q ln q: π ∝ exp(−Q/weight) and v = softmin Q + weight·(1 + u)."""
    first_state, last_state, inverse_curvature = net.layers[h], net.layers[h + 1], 1 / weight
    for x in range(first_state, last_state):
        least = math.inf
        for i in short_range(net.first_pair[x], net.first_pair[x + 1]):
            least = min(least, work.action_values[i])
        for i in short_range(net.first_pair[x], net.first_pair[x + 1]):
            work.log_policy[i] = (least - work.action_values[i]) * inverse_curvature
            work.inverse_curvature[i] = inverse_curvature
        work.values[x], work.stiffness[x] = least, weight
    softmax_rows(net.first_pair, first_state, last_state, work.log_policy, work.policy, work.level)
    for x in range(first_state, last_state):
        work.values[x] += weight * (1 + u[x] - work.level[x])


@inlined
def _raised(base: float, exponent: float) -> float:
    if exponent == 2.0:
        return base * base
    if exponent == 1.0:
        return base
    return math.sqrt(base) if exponent == 0.5 else exp_or_zero(exponent * logarithm(base))


@inlined
def _power_layer(
    net: Network, h: int, power: float, coefficients: Floats, u: Floats, work: Work
) -> None:
    """qφ″ = c·q^power with power = −1/k < 0: π = (c/(d + t))^k and v = min Q − g·t.

    Here g = k·e^(power·u) and d = (Q − min Q)/g. Newton's method finds t from (Σπ)^(−1/k) = 1,
    which is concave and nearly linear in t. It starts from the last pass's t.
    """
    excess, policy, inverse = work.action_values, work.policy, work.inverse_curvature
    k, stride = -1 / power, 1 if coefficients.size > 1 else 0
    for x in range(net.layers[h], net.layers[h + 1]):
        work.stiffness[x] = -power * exp_or_zero(-power * u[x])
    for x in range(net.layers[h], net.layers[h + 1]):
        first, last, unit = net.first_pair[x], net.first_pair[x + 1], work.stiffness[x]
        least, lowest = math.inf, 0.0
        for i in short_range(first, last):
            least = min(least, excess[i])
        for i in short_range(first, last):
            excess[i] = (excess[i] - least) * unit
            lowest = max(lowest, coefficients[i * stride] - excess[i])
        level = max(lowest, work.level[x])
        for _ in range(_MAX_STEPS):
            total = rate = 0.0
            for i in short_range(first, last):
                inverse[i] = 1 / (excess[i] + level)
                policy[i] = _raised(coefficients[i * stride] * inverse[i], k)
                total += policy[i]
                rate += policy[i] * inverse[i]
            far = abs(total - 1) > _CLOSE
            if not any_lane(far):
                break
            following = max(lowest, level + (_raised(total, -power) - 1) * total / rate)
            level = where(far, following, level)
        move = where(far, 0.0, (total - 1) / rate)
        level -= power * move
        for i in short_range(first, last):
            policy[i] *= 1 - move * inverse[i]
            if any_lane(policy[i] < TINY):
                work.log_policy[i] = k * logarithm(coefficients[i * stride] / (excess[i] + level))
            inverse[i] *= k * unit
        work.level[x], work.values[x] = level, least - level / unit
        work.stiffness[x] = 1 / (k * unit * rate)


@leaf
def _spend(deficit: float, exponents: Floats, terms: Floats) -> tuple[float, float]:
    """λ = ln π ≤ 0 with φ′(m) − φ′(m·π) = Σ C (1 − e^(pλ))/p = deficit, and qφ″ there.

    `terms` holds C = c·m^p. Newton's method starts where the first term alone would suffice.
    """
    log_share = -math.inf
    for k in range(exponents.size):
        if terms[k] > 0.0:
            alone, power = deficit / terms[k], exponents[k]
            log_share = max(log_share, math.log1p(-power * alone) / power if power else -alone)
    curvature = 0.0
    for _ in range(_MAX_STEPS):
        residual, curvature = deficit, 0.0
        for k in range(exponents.size):
            if terms[k] > 0.0:
                power = exponents[k]
                grown = math.expm1(power * log_share) if power else 0.0
                residual += terms[k] * (grown / power if power else log_share)
                curvature += terms[k] * (1 + grown)
        log_share -= residual / curvature
        if not abs(residual) > _CLOSE * curvature:
            break
    return log_share, curvature


@leaf
def _sum_layer(net: Network, h: int, powers: Powers, u: Floats, work: Work) -> None:
    """qφ″ = Σ_k c_k·q^(p_k), with every p_k ≤ 0.

    With D = Q + φ′(m), a pair's slope lies D − min D + t below φ′(m), and v = min D − t. Newton's
    method finds t ≥ 0 from ln Σπ = 0, which is convex in t.
    """
    exponents, coefficients = powers
    deficit, policy, log_policy = work.action_values, work.policy, work.log_policy
    size, stride = exponents.size, 1 if coefficients.shape[1] > 1 else 0
    raised, terms = work.terms[:size], work.terms[size:]
    for x in range(net.layers[h], net.layers[h + 1]):
        first, last = net.first_pair[x], net.first_pair[x + 1]
        for k in range(size):
            raised[k] = math.exp(exponents[k] * u[x])
        least, unit = math.inf, 1.0
        for i in range(first, last):
            curvature = 0.0
            for k in range(size):
                term = coefficients[k, i * stride]
                term *= raised[k] if term > 0.0 else 0.0
                deficit[i] += term / exponents[k] if exponents[k] else term * (1 + u[x])
                curvature += term
            if deficit[i] < least:
                least, unit = deficit[i], curvature
        level, move = work.level[x] * unit, 0.0
        for _ in range(_MAX_STEPS):
            total = rate = 0.0
            for i in range(first, last):
                for k in range(size):
                    terms[k] = coefficients[k, i * stride] * raised[k]
                log_policy[i], curvature = _spend(deficit[i] - least + level, exponents, terms)
                policy[i], work.inverse_curvature[i] = exp_or_zero(log_policy[i]), 1 / curvature
                total += policy[i]
                rate += policy[i] / curvature
            if not abs(total - 1) > _CLOSE:
                move = (total - 1) / rate
                break
            level = max(0.0, level + math.log(total) * total / rate) if total > 0.0 else 0.0
        for i in range(first, last):
            policy[i] *= 1 - move * work.inverse_curvature[i]
            log_policy[i] -= move * work.inverse_curvature[i]
        work.level[x], work.values[x] = (level + move) / unit, least - level - move
        work.stiffness[x] = 1 / rate


_sum_layer_on_floats = for_floats_only(_sum_layer)


@inlined
def solve_layer(net: Network, h: int, powers: Powers, u: Floats, work: Work) -> None:
    """By the quickest of the three that these powers allow."""
    exponents, coefficients = powers
    if exponents.size == 1 and exponents[0] < 0.0:
        _power_layer(net, h, exponents[0], coefficients[0], u, work)
    elif coefficients.size == 1:
        softmin_layer(net, h, coefficients[0, 0], u, work)
    else:
        _sum_layer_on_floats(net, h, powers, u, work)
