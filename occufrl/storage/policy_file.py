"""A policy as a table by label, which a person can read and a spreadsheet can keep."""

from collections.abc import Callable, Hashable, Sequence
from functools import cache
from typing import Any

import numpy as np

from occufrl._files import spreadsheet_text
from occufrl._inputs import Booleans, Floats, Integers
from occufrl._late import pd
from occufrl.environments import Environment
from occufrl.environments.endings import is_sink
from occufrl.environments.labels import Finder, distinct_cells, plain
from occufrl.environments.tables.cells import read_cells
from occufrl.environments.tables.columns import POLICY_COLUMNS
from occufrl.environments.tables.sheets import Sheet, sheet_of
from occufrl.environments.warnings import listed, warn
from occufrl.errors import InputError
from occufrl.learners import Learner
from occufrl.models.layered import MDP, require_any_mdp
from occufrl.models.layout import Layout, divisor
from occufrl.offline import SafePlan
from occufrl.polytopes import Plan
from occufrl.solving import Step

COLUMNS = ("state", "action", "probability")
_NEGLIGIBLE = 1e-9
# A spreadsheet saves the digits that it shows, as in three times 33%.
_ROUNDING_PER_ROW = 0.005


def policy_table(source: Any, mdp: MDP | Environment | None = None) -> Any:
    """A DataFrame with a row for each action that is played: state, action and probability.

    `source` is a plan, a step, a learner, or a policy with its `mdp`. On layers, the column layer
    comes first. Probabilities below 1e-9 are left out, and so are the states at which nothing is
    decided: goals, the state after termination, and unreachable states where play is uniform.
    """
    if isinstance(source, tuple) and len(source) == 2 and mdp is None:
        source, mdp = source
    layout, policy, decided = _decisions(source, mdp)
    played = policy >= _NEGLIGIBLE
    if layout.at_goal.any() and isinstance(source, Plan | Step):
        played |= source.occupancy >= _NEGLIGIBLE  # the rare way out of a long cycle
    policy = policy * played
    policy /= divisor(policy.sum(axis=1), layout.n_actions)[:, None]
    sinks = np.array(list(map(is_sink, layout.state_labels))) & (layout.available.sum(axis=1) == 1)
    ended = layout.at_goal | sinks
    states, actions = np.nonzero(played & (decided & ~ended)[:, None])
    layers = {} if layout.has_cycles else {"layer": layout.state_layers[states]}
    columns = (
        _column(layout.state_labels, states),
        _column(layout.action_labels, actions),
        policy[states, actions],
    )
    return pd.DataFrame(layers | dict(zip(COLUMNS, columns, strict=True)))


def _column(labels: Sequence[Hashable], positions: Integers) -> Any:
    """The labels as they are: pandas would turn 1 beside 0.5 into 1.0, and None into NaN."""
    picked = [plain(labels[k]) for k in positions.tolist()]
    return pd.Series(picked, dtype=None if len(set(map(type, picked))) == 1 else object)


def _decisions(source: Any, mdp: Any) -> tuple[Layout, Floats, Booleans]:
    """The layout, the policy, and the states that need rows."""
    if isinstance(source, SafePlan):
        return source._polytope.layout, source.policy, source._decided
    if isinstance(source, Learner):
        return source.layout, source.policy, np.ones(source.layout.n_states, dtype=bool)
    model: Any
    if isinstance(source, Plan | Step):
        model = source._polytope if isinstance(source, Plan) else source.polytope
        policy = source.policy
    elif mdp is None:
        raise InputError(
            "give a plan, a step or a learner, or a policy with its model, as in "
            f"policy_table(policy, env.mdp); not a {type(source).__name__} alone"
        )
    else:
        model = _model(mdp)
        policy = model.layout.as_policy(source)
    usual = getattr(getattr(model, "mdp", model), "uniform_policy", model.layout.uniform_policy)
    # With the average reward, a walk also passes through states that have no share of its time.
    met = model.reachable.any(axis=1) | model.layout.average
    return model.layout, policy, met | ~np.isclose(policy, usual).all(axis=1)


def _model(mdp: Any) -> MDP:
    return require_any_mdp(mdp.mdp if isinstance(mdp, Environment) else mdp)


def load_policy(source: Any, mdp: MDP | Environment) -> Floats:
    """The (n_states, n_actions) policy in a file that `save` wrote, or in a table like it.

    Rows are matched to the model by label, so the model may be another than the one planned in.
    A table without layers holds in every layer. A state without rows is played uniformly, with a
    warning if the policy gets there.
    """
    model = _model(mdp)
    layout, raw = model.layout, read_cells(source, POLICY_COLUMNS)
    found = POLICY_COLUMNS.candidates(raw.where, raw.header)
    if "occupancy" in raw.header:  # a step's table
        found["occupancy"] = [raw.header.index("occupancy")]
    if missing := [role for role in COLUMNS[:2] if role not in found]:
        raise InputError(
            f"{raw.where}: a policy needs the columns {', '.join(COLUMNS)}, and has no {missing[0]}"
        )
    sheet = sheet_of(raw, found, ())
    size = len(sheet.places)
    chances = sheet.numbers("probability")[0] if "probability" in found else np.ones(size)
    sheet.refuse_negative(chances)
    rows, states = _states(sheet, layout)
    actions, chances = _actions(sheet, layout)[rows], chances[rows]
    pairs = states * layout.n_actions + actions
    repeated = np.setdiff1d(np.arange(len(pairs)), np.unique(pairs, return_index=True)[1])
    barred = np.flatnonzero((chances > 0) & ~layout.available[states, actions])
    for entries, problem in ((repeated, "has an earlier row"), (barred, "is unavailable")):
        for k in entries[:1]:
            sheet.refuse(int(rows[k]), f"{layout.describe(states[k], actions[k])} {problem}")

    policy, listed_rows = np.zeros(layout.shape), np.bincount(states, minlength=layout.n_states)
    policy.put(pairs, chances)
    sums = policy.sum(axis=1)
    wrong = (np.abs(sums - 1) > np.minimum(_ROUNDING_PER_ROW * listed_rows, 0.05) + 1e-12)[states]
    for k in np.flatnonzero(wrong)[:1]:
        sheet.refuse(
            int(rows[k]),
            f"the probabilities of {layout.describe(states[k])} sum to {sums[states[k]]:.6g}; "
            "they must sum to 1",
        )
    given = listed_rows > 0
    policy[given] /= divisor(sums, listed_rows)[given, None]
    policy[~given] = model.uniform_policy[~given]
    unlisted = ~given & ~layout.at_goal & (layout.available.sum(axis=1) > 1)
    if unlisted.any():
        unlisted &= model.occupancy(policy).any(axis=1)
    if met := np.flatnonzero(unlisted).tolist():
        warn(
            f"{sheet.name} has no row for {listed(map(layout.describe, met), len(met))}, which the "
            "policy can reach; it plays uniformly there"
        )
    return policy


def _states(sheet: Sheet, layout: Layout) -> tuple[Integers, Integers]:
    """For each state that a row is for, that row and the state."""
    codes, cells = distinct_cells(sheet, "state")

    @cache
    def finder(layer: int) -> Callable[[Hashable], int | None]:
        return _finder(layout.state_labels[layout.layer(layer)])

    layers: Any = [range(layout.horizon)] * len(codes)
    if "layer" in sheet.cells:
        [numbers] = sheet.numbers("layer")
        for row in np.flatnonzero(~np.isin(numbers, np.arange(layout.horizon)))[:1].tolist():
            own = "no layers" if layout.has_cycles else f"the layers 0 to {layout.horizon - 1}"
            sheet.refuse(row, f"the layer is {numbers[row]:g}, but the model has {own}")
        layers = numbers.astype(int)[:, None].tolist()
    found = []
    for row, code in enumerate(codes.tolist()):
        places = [(h, finder(h)(cells[code])) for h in layers[row]]
        states = [layout.offsets[h] + place for h, place in places if place is not None]
        if not states:
            choices = Finder(list(dict.fromkeys(layout.state_labels))).choices(cells[code])
            where = f" in layer {layers[row][0]}" * ("layer" in sheet.cells)
            sheet.refuse(row, f"the model has no state {cells[code]!r}{where}; it has {choices}")
        found += [(row, state) for state in states]
    rows, states_found = np.array(found).T
    return rows, states_found


def _actions(sheet: Sheet, layout: Layout) -> Integers:
    codes, cells = distinct_cells(sheet, "action")
    positions = list(map(_finder(layout.action_labels), cells))
    for code in (code for code, position in enumerate(positions) if position is None):
        choices = Finder(layout.action_labels).choices(cells[code])
        problem = f"the model has no action {cells[code]!r}; it has {choices}"
        sheet.refuse(int(np.argmax(codes == code)), problem)
    return np.array(positions)[codes]


def _finder(labels: Sequence[Hashable]) -> Callable[[Hashable], int | None]:
    """Finds a label from its cell, whether a spreadsheet kept the apostrophe or wrote TRUE."""
    written = {spreadsheet_text(plain(label)): k for k, label in enumerate(labels)}
    finder, shouted = Finder(labels), Finder([str(label).upper() for label in labels])

    def find(cell: Hashable) -> int | None:
        if isinstance(cell, str) and cell.startswith("'") and cell in written:
            return written[cell]
        bare = cell.removeprefix("'") if isinstance(cell, str) else cell
        truth = str(cell).upper() in ("TRUE", "FALSE")
        places = (
            finder.find(cell),
            finder.find(bare),
            shouted.find(str(cell).upper()) if truth else None,
        )
        return next((place for place in places if place is not None), None)

    return find
