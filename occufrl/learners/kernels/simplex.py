"""The step on each state's simplex, and a whole bandit round."""

import math

from occufrl._inputs import Floats
from occufrl.jit.compiling import kernel, leaf

# Both Newton iterations are monotone, and end long before this.
_MAX_STEPS = 200
#: (power, c) of φ″(p) = c·p^(power − 1), with power ≤ 0 or power = 1.
Law = tuple[float, float]


@leaf
def _inverse_power(excess: float, power: float) -> float:
    """(1 + excess)^(1/power)."""
    if power == -1.0:
        return 1.0 / (1.0 + excess)
    if power == -0.5:
        return 1.0 / ((1.0 + excess) * (1.0 + excess))
    return math.exp(math.log1p(excess) / power)


@leaf
def _barrier_weights(row: Floats, power: float) -> None:
    """Turn gaps d ≥ 0 into (1 + u + d)^(1/power), with the u that makes their sum S equal 1.

    S^power is concave and increasing in u, so Newton's method rises to the root from u = 0.
    """
    level = 0.0
    for _ in range(_MAX_STEPS):
        total = fall = 0.0
        for a in range(row.size):
            weight = _inverse_power(level + row[a], power)
            total += weight
            fall += weight / (1.0 + level + row[a])
        level += math.expm1(-power * math.log(total)) * total / fall
        if total - 1.0 < 1e-9:  # so the step just taken leaves an error below rounding
            break
    for a in range(row.size):
        row[a] = _inverse_power(level + row[a], power)


@leaf
def _projected_weights(row: Floats) -> None:
    """Turn gaps d ≥ 0 into max(0, v − d), with the v that makes their sum 1."""
    level, support = 1.0, row.size + 1
    while True:
        total, count = 1.0, 0
        for a in range(row.size):
            if row[a] < level:
                total += row[a]
                count += 1
        if count >= support:
            break
        level, support = total / count, count
    for a in range(row.size):
        row[a] = max(0.0, level - row[a])


@kernel
def simplex_step(
    offset: Floats, total: Floats, rate: float, law: Law, floor: float, policy: Floats
) -> bool:
    """π(·|x) = argmin_p ⟨p, offset + rate·total⟩ + Σ φ(p), or False if that cost overflows.

    It writes (1 − A·floor)·π + floor into `policy`. An infinite offset marks an unavailable action.
    """
    power, coefficient = law
    for x in range(policy.shape[0]):
        row, least, choices = policy[x], math.inf, 0
        for a in range(row.size):
            row[a] = math.inf
            if offset[x, a] < math.inf:
                row[a] = offset[x, a] + rate * total[x, a]
                if not abs(row[a]) < 1e300:
                    return False
                least = min(least, row[a])
                choices += 1
        for a in range(row.size):
            gap = (row[a] - least) / coefficient
            row[a] = math.exp(-gap) if power == 0.0 else abs(power) * gap
        if power < 0.0:
            _barrier_weights(row, power)
        elif power > 0.0:
            _projected_weights(row)
        mass = 0.0
        for a in range(row.size):
            mass += row[a]
        scale = (1.0 - choices * floor) / mass
        for a in range(row.size):
            row[a] = scale * row[a] + floor if offset[x, a] < math.inf else 0.0
    return True


@kernel
def bandit_round(
    state: int,
    action: int,
    loss: float,
    contexts: Floats,
    offset: Floats,
    standing: Floats,
    gamma: float,
    baseline: float,
    threshold: float,
    rate: float,
    power: float,
    coefficient: float,
    floor: float,
    following: Floats,
) -> bool:
    """Add ℓ̂ = (ℓ − B)·1{visited}/(q + γ) + B to the total, and take `simplex_step`.

    `standing` and `following` hold the total and the policy, before and after. B is the baseline
    where q ≥ threshold, and 0 elsewhere.
    """
    for x in range(offset.shape[0]):
        for a in range(offset.shape[1]):
            q = contexts[x] * standing[1, x, a]
            estimate = baseline if q >= threshold else 0.0
            if x == state and a == action:
                estimate += (loss - estimate) / (q + gamma)
            following[0, x, a] = standing[0, x, a] + estimate
    return simplex_step(offset, following[0], rate, (power, coefficient), floor, following[1])
