"""Newton's method on F(u) = u − ln m = 0, with GMRES for its steps and a backtracking search.

The code runs on floats and on lanes. A lane cannot leave a loop alone, so `where(done, old, new)`
stands where one problem would have an `if`, and a loop ends when no lane needs it.
"""

import math
from typing import Any, NamedTuple

import numba
import numpy as np

from occufrl.jit.compiling import either, inlined, kernel, leaf
from occufrl.jit.lanes import any_lane, negated, where, workspace
from occufrl.jit.loops import short_range
from occufrl.jit.signals import interrupt_pending
from occufrl.jit.vectors import add_multiple, copy, dot, fill, logarithm
from occufrl.numerics.gmres import extend_basis, start_basis, write_solution
from occufrl.numerics.line_search import ARMIJO
from occufrl.passes.costs import regret_of_actions
from occufrl.passes.forms import DEEP, Flat
from occufrl.passes.layered import TINY, flow_forward
from occufrl.solving import Floats, Network, Powers, RowSets
from occufrl_solvers.newton_krylov.sweeps import derivative_known, prepare_products, sweep_known
from occufrl_solvers.newton_krylov.triples import (
    Rows,
    chosen_rows,
    derivative_triples,
    open_rows,
    sweep_triples,
)
from occufrl_solvers.newton_krylov.workspace import Search, Work, lay_out, memory_needed

#: The number of steps that `find_masses` returns when Ctrl-C has stopped it.
INTERRUPTED = -1.0
# From this floor on, the cost is first made 0 at each state's best action. Rounding in what is
# left ends the search below the second figure.
_LARGE_FLOOR, MOST_ROUNDING = 1e-10, 1e-8
# A cold start goes this share of the way to even masses. A state far rarer owes that to the kernel.
_EVENING, _MOST_EVENING = 0.6, 20.0


class Root(NamedTuple):
    """What `find_masses` returns, by name."""

    log_policy: Floats
    values: Floats
    log_rows: Floats  # ln p on triples, and else empty
    log_mass: Floats  # u
    residual: float  # max |F|
    steps: float  # since lanes hold no integers


@inlined
def _no_rows(net: Network, sets: None, cost: Floats) -> None:
    pass


@kernel
def _none_chosen(net: Network, rows: None) -> Floats:
    return np.empty(0)


def _kernel_is_known(net: Any, sets_or_rows: Any, *others: Any) -> bool:
    return bool(sets_or_rows == numba.none)


_open_rows = either(_kernel_is_known, _no_rows, open_rows)
_sweep = either(_kernel_is_known, sweep_known, sweep_triples)
_derivative = either(_kernel_is_known, derivative_known, derivative_triples)
_chosen_rows = either(_kernel_is_known, _none_chosen, chosen_rows)


@kernel
def find_masses(
    arrays: Flat,
    sets: RowSets | None,
    cost: Floats,
    exponents: Floats,
    coefficients: Floats,
    start: Floats,
    target: float,
    floor: float,
    max_sweeps: int,
    memory: Floats,
) -> tuple[Floats, Floats, Floats, Floats, float, float]:
    """The fields of a `Root` with max |F| ≤ target, from u = `start`, or cold if that is empty.

    Below `floor`, a step that gains little shows that rounding has taken over. `memory` may be
    empty; a caller that brings it spares the system from clearing new pages for each step.
    """
    net, powers = Network(*arrays), Powers(exponents, coefficients)
    if memory.size == 0:
        memory = workspace(cost, 1, memory_needed(net, exponents.size))[0]
    by_state = workspace(cost, 2, net.first_pair.size - 1)
    log_policy = workspace(cost, 1, net.pairs.size)[0]
    log_mass, values = by_state[0], by_state[1]
    work, search = lay_out(net, memory, exponents.size)
    rows = _open_rows(net, sets, cost)

    if start.size:
        copy(start, search.u)
    else:
        _cold_start(net, work, search.u)
    fill(values, 0.0)
    if sets is None and any_lane(floor > _LARGE_FLOOR):
        _remove_potential(net, cost, floor > _LARGE_FLOOR, values, search.cost)
        cost = search.cost
    residual, steps = _newton(net, rows, cost, powers, target, floor, max_sweeps, work, search)
    _read_answer(exponents, work, log_policy, values)
    copy(search.trial, log_mass)
    if interrupt_pending():
        residual, steps = math.inf, INTERRUPTED
    return log_policy, values, _chosen_rows(net, rows), log_mass, residual, steps


@leaf
def _newton(
    net: Network,
    rows: Rows | None,
    cost: Floats,
    powers: Powers,
    target: float,
    floor: float,
    max_sweeps: int,
    work: Work,
    search: Search,
) -> tuple[float, float]:
    """max |F| at the last trial point, whose sweep is left in `work`, and the number of steps."""
    norm, residual, length, steps, done, scaled = math.inf, math.inf, 1.0, 0.0, False, False
    power = powers.exponents[0] if powers.exponents.size == 1 else 0.0
    for vector in (search.step, search.level, work.level):
        fill(vector, 0.0)
    for _ in range(max_sweeps):
        # Evaluate F at u + length·step.
        _move_trial(search, work, length, power, done)
        _sweep(net, rows, cost, powers, search.trial, work)
        largest, trial_norm, deep = _measure(search, work.log_mass, scaled)
        residual = where(done, residual, largest)
        at_floor = (residual <= min(floor, MOST_ROUNDING)) & (trial_norm > norm / 2)
        done |= (residual <= target) | at_floor

        # Armijo's test. A short step is taken even uphill, which carries it over a kink of F.
        accepted = trial_norm < where(length > 0.1, 1 - ARMIJO * length, 2.0) * norm
        length = where(accepted, 1.0, length / 2)
        done |= negated(accepted) & ((length < 1e-7) | (steps == 0.0))
        moving = accepted & negated(done)
        if not any_lane(negated(done)) or interrupt_pending():
            break
        if not any_lane(moving):
            continue

        # Eisenstat and Walker's forcing term: far from the root, a rough step will do.
        gain = trial_norm / norm
        forcing = min(0.3, where(steps == 0.0, 0.1 * residual, 0.9 * gain * gain))
        forcing = max(forcing, 0.5 * target / residual)
        _take(search.trial, moving, search.u)
        was_scaled, scaled = scaled, scaled | (moving & deep)
        if any_lane(scaled):
            trial_norm = _choose_units(search, work.log_mass, scaled & moving, was_scaled)
        _find_step(net, rows, work, search, any_lane(scaled), forcing, moving)
        norm, steps = where(moving, trial_norm, norm), where(moving, steps + 1, steps)
    return residual, steps


@inlined
def damped(move: float, power: float) -> float:
    """v is nearly linear in e^(power·u), so a fall of u is taken in that variable."""
    return logarithm(1 + power * min(move, 0.0)) / power + max(move, 0.0)


@inlined
def _move_trial(search: Search, work: Work, length: float, power: float, done: bool) -> None:
    """A lane that is done repeats its last sweep, from the same levels, and so keeps its bits."""
    trial, level = search.trial, search.level
    for x in range(trial.size):
        move = length * search.step[x]
        trial[x] = where(done, trial[x], search.u[x] + (damped(move, power) if power < 0 else move))
        level[x] = work.level[x] = where(done, level[x], work.level[x])


@inlined
def _measure(search: Search, log_mass: Floats, scaled: bool) -> tuple[float, float, bool]:
    """Put F at the trial point in `basis[0]`. Returns max |F|, ‖F‖ and whether some m is deep.

    Where −ln m exceeds DEEP, F counts relative to it, so that one huge loss cannot drown the other
    states' equations.
    """
    errors, largest, deepest = search.basis[0], 0.0, 0.0
    for x in range(errors.size):
        errors[x] = search.trial[x] - log_mass[x]
        largest, deepest = max(largest, abs(errors[x])), max(deepest, -log_mass[x])
    if any_lane(deepest > DEEP):
        largest = 0.0
        for x in short_range(0, errors.size):
            largest = max(largest, abs(errors[x]) / max(1.0, -log_mass[x] / DEEP))
    for x in short_range(0, errors.size if any_lane(scaled) else 0):
        errors[x] /= search.units[x]
    norm = math.sqrt(dot(errors, errors))
    return where(norm < math.inf, largest, math.inf), norm, deepest > DEEP


@inlined
def _choose_units(search: Search, log_mass: Floats, anew: bool, as_before: bool) -> float:
    """Units in which no |u| exceeds DEEP. Puts F in them in `basis[0]`, and returns its norm."""
    u, units, errors = search.u, search.units, search.basis[0]
    for x in short_range(0, u.size):
        fitting = max(1.0, max(abs(u[x]), -log_mass[x]) / DEEP)
        units[x] = where(anew, fitting, where(as_before, units[x], 1.0))
        errors[x] = (u[x] - log_mass[x]) / units[x]
    return math.sqrt(dot(errors, errors))


@inlined
def _find_step(
    net: Network,
    rows: Rows | None,
    work: Work,
    search: Search,
    scaled: bool,
    forcing: float,
    wanted: bool,
) -> None:
    """Solve F′·step = −F by GMRES, until the residual is `forcing`·‖F‖, in the `wanted` lanes."""
    basis, units, spare = search.basis, search.units, search.spare
    rare, n_scaled = prepare_products(work), units.size if scaled else 0
    size, left = 0, start_basis(basis, search.small, wanted)
    goal = forcing * left
    while any_lane(left > goal) and size + 1 < len(basis) and not interrupt_pending():
        change, image = spare if scaled else basis[size], basis[size + 1]
        for x in short_range(0, n_scaled):
            change[x] = basis[size, x] * units[x]
        _derivative(net, rows, change, work, rare, image)
        for x in short_range(0, n_scaled):
            image[x] /= units[x]
        left, size = extend_basis(basis, search.small, size, goal), size + 1
    write_solution(basis, search.small, size, spare)
    for x in range(spare.size):
        search.step[x] = where(wanted, -spare[x] * (units[x] if scaled else 1.0), search.step[x])


@inlined
def _take(source: Floats, wanted: bool, target: Floats) -> None:
    for k in range(target.size):
        target[k] = where(wanted, source[k], target[k])


@inlined
def _cold_start(net: Network, work: Work, u: Floats) -> None:
    """ln m of the uniform policy, moved toward even masses, as the regularizer will move it."""
    for x in range(u.size):
        first, last = net.first_pair[x], net.first_pair[x + 1]
        for i in short_range(first, last):
            work.policy[i] = 1 / (last - first)
    flow_forward(net, work.policy, work.log_policy, work.mass, u, work.flow, work.share)
    for h in range(1, net.layers.size - 1):
        even = -logarithm(1.0 * (net.layers[h + 1] - net.layers[h]))
        for x in short_range(net.layers[h], net.layers[h + 1]):
            u[x] += min(_EVENING * (even - u[x]), _MOST_EVENING)


@inlined
def _remove_potential(
    net: Network, cost: Floats, wanted: bool, potential: Floats, out: Floats
) -> None:
    """out = Q* − V* and potential = V* in the `wanted` lanes, and else the cost and 0."""
    regret_of_actions(net, cost, potential, out)
    for i in short_range(0, cost.size):
        out[i] = where(wanted, out[i], cost[i])
    for x in short_range(0, potential.size):
        potential[x] = where(wanted, potential[x], 0.0)


@inlined
def _read_answer(exponents: Floats, work: Work, log_policy: Floats, values: Floats) -> None:
    """ln π, which a single power keeps only where π is tiny, and v added to the potential."""
    copy(work.log_policy, log_policy)
    for i in range(log_policy.size if exponents.size == 1 and exponents[0] != 0.0 else 0):
        log_policy[i] = where(work.policy[i] < TINY, log_policy[i], logarithm(work.policy[i]))
    add_multiple(values, 1.0, work.values)
