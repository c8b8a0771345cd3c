"""Does the confidence polytope keep its promises?"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import bdtrc

from occufrl import _inputs
from occufrl._inputs import Seed
from occufrl.confidence import ConfidenceSet
from occufrl.models.layered import LayeredMDP, require_mdp
from occufrl.progress import progress_bar
from occufrl.validation.frequencies import Validation, compare_visits
from occufrl.validation.limits import checked_episodes, checked_trials
from occufrl.validation.sampling import sample

# Each state's occupancy bounds cost a backward pass.
_MAX_BOUNDED_STATES = 200
# Beyond this many plausible transitions, membership by linear programming is too slow.
_MAX_PROGRAM_SIZE = 20_000


@dataclass(frozen=True, eq=False)
class Coverage:
    """How often Ω_t held the true occupancy, and whether fresh visits fit one set's bounds.

    Sets that cover at the rate 1 − δ fail the first test with probability at most `false_alarm`.
    A set that covers fails the second with at most the same probability.
    """

    trials: int
    kernel_inside: int
    occupancy_inside: int
    delta: float
    vacuous_share: float
    bounds: Validation

    @property
    def p_value(self) -> float:
        """The chance of at least this many misses, if each has probability δ."""
        return float(bdtrc(self.trials - self.occupancy_inside - 1, self.trials, self.delta))

    @property
    def passed(self) -> bool:
        """Whether both tests passed."""
        return self.p_value > self.bounds.false_alarm and self.bounds.passed

    def __repr__(self) -> str:
        verdict = "passed" if self.p_value > self.bounds.false_alarm else "FAILED"
        return (
            f"{verdict}: the true occupancy was inside {self.occupancy_inside} of {self.trials} "
            f"sets, and the true kernel inside {self.kernel_inside} (promised rate "
            f"{1 - self.delta:g}, p-value {self.p_value:.3g}); {self.vacuous_share:.0%} of their "
            f"rows were vacuous.\nVisits against the occupancy bounds {self.bounds!r}"
        )


def validate_confidence(
    mdp: LayeredMDP,
    confidence: ConfidenceSet,
    policy: ArrayLike | None = None,
    *,
    episodes: int = 10_000,
    trials: int = 20,
    false_alarm: float = 0.001,
    seed: Seed = 0,
    progress: bool = False,
) -> Coverage:
    """Test `trials` sets like `confidence`, each built from its own episodes of a policy."""
    require_mdp(mdp)
    layout, rng = mdp.layout, _inputs.generator(seed)
    policy = layout.uniform_policy if policy is None else policy
    occupancy = mdp.occupancy(policy)
    trials = checked_trials(trials)
    episodes = checked_episodes(episodes, mdp.horizon, times=trials)
    _inputs.fraction("false_alarm", false_alarm)
    kernel_inside = occupancy_inside = 0
    vacuous, bounding = 0.0, None
    with progress_bar(trials, "set", shown=progress) as advance:
        for _ in range(trials):
            built = confidence.with_counts(
                sample(mdp, policy, episodes=episodes, seed=rng).transitions
            )
            covered, polytope = built.covers(mdp), built.polytope
            small = len(polytope.network.out_state) <= _MAX_PROGRAM_SIZE
            kernel_inside += covered
            occupancy_inside += covered or (small and polytope.contains(occupancy, tol=1e-8))
            vacuous += built.vacuous_share / trials
            # The bounds promise something only for a set that covers.
            bounding = polytope if covered or bounding is None else bounding
            advance(1)

    assert bounding is not None
    states = rng.permutation(np.flatnonzero(mdp.reachable.any(axis=1)))[:_MAX_BOUNDED_STATES]
    lower, upper = np.zeros(layout.shape), np.ones(layout.shape)
    lower[states] = bounding.lower_occupancy(policy, states=states)
    upper[states] = bounding.upper_occupancy(policy, states=states)
    visits = sample(mdp, policy, episodes=episodes, seed=rng).visits
    bounds = compare_visits(
        layout, visits, lower, upper=upper, episodes=episodes, false_alarm=false_alarm
    )
    return Coverage(trials, kernel_inside, occupancy_inside, confidence.delta, vacuous, bounds)
