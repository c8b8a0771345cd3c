"""From the arguments of `solve` to a `Problem`."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from occufrl import _inputs
from occufrl._inputs import Floats
from occufrl.errors import InputError
from occufrl.polytopes import Polytope
from occufrl.polytopes.budgets import Budget, place_budgets
from occufrl.polytopes.forbidding import forbids
from occufrl.polytopes.geometry.base import Domain, Geometry
from occufrl.regularizers import Regularizer
from occufrl.solving.problem import CvxpyConstraint, Problem
from occufrl.solving.smooth import Objective, SmoothTerm
from occufrl.solving.step import Step


def pose(
    polytope: Polytope,
    losses: ArrayLike,
    eta: ArrayLike,
    regularizer: Regularizer | str,
    *,
    on: str = "pairs",
    objective: Objective | None = None,
    previous: Step | ArrayLike | None = None,
    warm_start: Step | None = None,
    constraints: Sequence[Budget | CvxpyConstraint] = (),
    tol: float | None = None,
) -> Problem:
    if not isinstance(polytope, Polytope):
        raise InputError(
            f"polytope must be one such as OccupancyPolytope(mdp), not {type(polytope).__name__}"
        )
    on_triples = on != "pairs" and _inputs.one_of("value of on", on, ("pairs", "triples")) == on
    table = _inputs.floats("losses", losses)
    whole, given = polytope, regularizer
    if forbids(table):
        polytope, table = polytope._avoiding(table)
    elif table.shape != polytope.layout.shape:
        table = polytope.layout.as_table(table)
    geometry = polytope._geometry(on_triples)
    cost, regularizer, shift, scale = geometry.place_objective(table, eta, given)
    if previous is not None:
        # Where ψ couples a state's actions, its slope at `previous` depends on the forbidden ones.
        wide, psi = geometry, regularizer
        if polytope is not whole and not regularizer._separable:
            wide = whole._geometry(on_triples)
            psi = wide.place_objective(table, eta, given)[1]
        slopes, depth = _slopes_at(previous, psi, wide, geometry, on_triples)
        cost -= slopes
        scale = max(scale, depth)

    start = previous if isinstance(previous, Step) else None
    if warm_start is not None:
        start = _of_same_shape("warm_start", warm_start, polytope)
    rate = float(eta if isinstance(eta, (float, int)) else np.max(_inputs.floats("eta", eta)))
    smooth = None if objective is None else SmoothTerm(objective, polytope, rate)
    if smooth is not None:
        smooth.check()
    problem = Problem(
        polytope,
        cost,
        regularizer,
        shift,
        scale,
        None if tol is None else _inputs.positive("tol", tol),
        on_triples,
        None,
        (),
        start.point if start is not None and _same_pairs(start, polytope) else None,
        rate,
        smooth,
    )
    return _constrained(problem, constraints) if constraints else problem


def _slopes_at(
    previous: Step | ArrayLike, psi: Regularizer, wide: Geometry, kept: Geometry, on_triples: bool
) -> tuple[Floats, float]:
    """∇ψ(previous) on the coordinates of `wide` that are `kept`, and the largest −ln z there."""
    if isinstance(previous, Step):
        log_z = _log_step(previous, wide, on_triples, psi._causal_alone)
    else:
        log_z = _log_table(previous, wide, on_triples)
    places = slice(None) if wide is kept else np.searchsorted(wide.keys(), kept.keys())
    depth = -float(log_z[places].min()) if psi.steep else 0.0
    if depth < 200 and psi._separable:
        return psi.slope(log_z), depth
    with np.errstate(all="ignore"):
        slopes, log_z = psi.slope(log_z)[places], log_z[places]
    if depth < np.inf and np.isfinite(slopes).all():
        return slopes, depth
    worst = log_z.argmin() if psi.steep else np.isfinite(slopes).argmin()
    if log_z[worst] > -np.inf:
        raise InputError(
            f"the previous step, or the initial policy, has an occupancy of e^{log_z[worst]:.0f}, "
            f"where the slope of {psi!r} overflows; Shannon() works at any occupancy"
        )
    layout = kept.polytope.layout
    pair = divmod(int(kept.spread(kept.folded.pairs)[worst]), layout.n_actions)
    raise InputError(
        f"previous has a zero at {layout.describe(*pair)}, which mirror descent "
        f"with {psi!r} can never leave; start from a step without zeros, or mix in a "
        "little of the uniform policy's occupancy"
    )


def _constrained(problem: Problem, constraints: Sequence[Budget | CvxpyConstraint]) -> Problem:
    if not isinstance(constraints, list | tuple) or not all(
        isinstance(one, Budget) or callable(one) for one in constraints
    ):
        raise InputError(
            "constraints must be a list of Budget objects, and of functions from q to cvxpy "
            "constraints"
        )
    budgets = [one for one in constraints if isinstance(one, Budget)]
    return problem._replace(
        budgets=place_budgets(problem.polytope, budgets) if budgets else None,
        cvxpy_constraints=tuple(one for one in constraints if not isinstance(one, Budget)),
    )


def _of_same_shape(name: str, step: Step, polytope: Domain) -> Step:
    if not isinstance(step, Step):
        raise InputError(f"{name} must be a Step that solve returned, not {type(step).__name__}")
    theirs, ours = step.polytope.layout, polytope.layout
    if theirs is not ours and (theirs.layer_sizes, theirs.shape) != (ours.layer_sizes, ours.shape):
        raise InputError(f"{name} belongs to a model with other layers or actions: {theirs}")
    return step


def _same_pairs(step: Step, polytope: Polytope) -> bool:
    theirs, ours = step.polytope._folded, polytope._folded
    return theirs.pairs is ours.pairs or np.array_equal(theirs.pairs, ours.pairs)


def _log_table(previous: ArrayLike, geometry: Geometry, on_triples: bool) -> Floats:
    if on_triples:
        raise InputError('with on="triples", previous must be a Step: a table has no triples')
    layout = geometry.polytope.layout
    table = layout.as_table(previous, "previous")
    layout.refuse(table < 0, table, "previous", "an occupancy cannot be negative")
    with np.errstate(divide="ignore"):
        return np.log(table.take(geometry.folded.pairs))


def _log_step(previous: Step, geometry: Geometry, on_triples: bool, policy_only: bool) -> Floats:
    _of_same_shape("previous", previous, geometry.polytope)
    try:
        earlier = previous.polytope._geometry(on_triples)
    except InputError:
        raise InputError(
            'with on="triples", previous must be a step over a confidence polytope'
        ) from None
    point = previous.point
    if policy_only:  # a state without mass still has a policy
        point = point._replace(log_mass=np.zeros(len(point.log_mass)))
    log_z = earlier.log_coordinates(point)
    old, new = earlier.folded, geometry.folded
    if old.pairs is not new.pairs or old.out_state is not new.out_state:
        theirs, ours = earlier.keys(), geometry.keys()
        places = np.searchsorted(theirs, ours).clip(max=len(theirs) - 1)
        log_z = np.where(theirs[places] == ours, log_z[places], -np.inf)
    return log_z
