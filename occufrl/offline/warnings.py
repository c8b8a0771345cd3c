"""Where a log says too little, or contradicts what the estimate assumes."""

import numpy as np

from occufrl._inputs import Floats, Integers
from occufrl.confidence.mixture import mixture_interval
from occufrl.environments.tables.logs import UNKNOWN, Log
from occufrl.environments.warnings import listed, warn
from occufrl.offline.evidence import Evidence

SELDOM = 10
_FALSE_ALARM = 1e-3


def warn_of_rare_pairs(log: Log, evidence: Evidence) -> None:
    size = len(log.state_labels)
    visits = evidence.visits.reshape(-1, len(log.action_labels))[:size]
    entered = np.bincount(evidence.moves.indices, minlength=size)[:size] > 0
    left = visits.sum(axis=1) > 0
    if unknown := np.flatnonzero(entered & ~left).tolist():
        warn(
            f"{log.sheet.name} has no step from the state "
            f"{listed((repr(log.state_labels[x]) for x in unknown), len(unknown))}, which is taken "
            "to stay and earn the least reward. If episodes end there, add a column 'terminated'"
        )
    rare = np.argwhere((visits < SELDOM) & left[:, None])
    if len(rare):
        counts = visits[tuple(rare.T)]
        ordered = rare[np.argsort(counts, kind="stable")]
        pairs = (str((log.state_labels[x], log.action_labels[a])) for x, a in ordered)
        warn(
            f"{log.sheet.name}: of the state-action pairs, {(counts == 0).sum():,} were never seen "
            f"and are left out, and {(counts > 0).sum():,} were seen fewer than {SELDOM} times: "
            f"{listed(pairs, len(rare))}. rare_pairs() lists them all"
        )


def warn_of_changes_with_time(log: Log, evidence: Evidence, horizon: int | None) -> None:
    """Whether a pair's mean over the whole log is implausible at one step of the episodes."""
    if log.step is None:
        return
    pair = log.pair
    step = log.step - log.step.min()
    _, least, most = evidence.rewards
    shares = (log.reward - least) / (most - least or 1.0)
    odd, what = _odd_entry(pair, step, 0 * pair, shares), "reward"
    if odd is None:
        # Where the last step of the horizon leads does not matter.
        moves = (log.next_state != UNKNOWN) | log.terminated
        moves = np.flatnonzero(moves & (step + 1 != horizon))
        following = np.where(log.terminated, 0, log.next_state + 1)[moves]
        odd = _odd_entry(pair[moves], step[moves], following, np.ones(len(moves)))
        odd, what = None if odd is None else int(moves[odd]), "next state"
    if odd is not None:
        state, action = log.state_labels[log.state[odd]], log.action_labels[log.action[odd]]
        warn(
            f"{log.sheet.name}: the {what} after state {state!r}, action {action!r} is not the "
            f"same at step {log.step[odd]} as at other steps, so the estimate and its guarantees "
            "do not hold; put the step into the state's label"
        )


def _odd_entry(pair: Integers, step: Integers, outcome: Integers, amount: Floats) -> int | None:
    """An entry whose outcome's mean amount at its step excludes the mean over all steps."""
    if not len(pair):
        return None

    def grouped(groups: Integers, part: Integers) -> Integers:
        return np.unique(groups * (part.max() + 1) + part, return_inverse=True)[1]

    at_step = grouped(pair, step)
    pooled, cell = grouped(pair, outcome), grouped(at_step, outcome)
    entry = np.unique(cell, return_index=True)[1]
    hits, trials = np.bincount(cell, amount), np.bincount(at_step)[at_step[entry]].astype(float)
    usual = np.bincount(pooled, amount)[pooled[entry]] / np.bincount(pair)[pair[entry]]
    tested = np.flatnonzero(trials >= SELDOM)
    error = _FALSE_ALARM / max(1, len(tested))
    lower, upper = mixture_interval(np.minimum(hits, trials)[tested], trials[tested], error)
    odd = tested[(usual[tested] < lower) | (usual[tested] > upper)]
    return int(entry[odd[0]]) if len(odd) else None
