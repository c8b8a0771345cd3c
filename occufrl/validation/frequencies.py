"""Do visit frequencies agree with an occupancy, or with bounds on it?"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import bdtr, bdtrc

from occufrl import _html, _inputs
from occufrl._inputs import Booleans, Floats, Seed
from occufrl.models.layered import MDP, require_any_mdp
from occufrl.models.layout import Layout
from occufrl.validation.limits import checked_episodes
from occufrl.validation.rewards import RewardTest
from occufrl.validation.sampling import episodes_of, play, sample
from occufrl.validation.visits import outlook, visit_p_values

_MANY_RETURNS = 10


class Discrepancy(NamedTuple):
    """A pair's expected and observed share of the episodes, and the p-value of the difference."""

    state: int
    action: int
    expected: float
    observed: float
    p_value: float


@dataclass(frozen=True, eq=False)
class Validation:
    """The outcome of an exact two-sided binomial test at each pair, with Bonferroni's correction.

    Without a horizon, a frequency is the mean number of visits, and the test is Chernoff's bound.
    A right model fails with probability at most `false_alarm`, however rare its pairs are.
    `expected` is the occupancy or, for bounds, the value within them closest to the frequency.
    `rewards` is the test of what a live environment paid, where one was played.
    With average reward, `episodes` counts steps.
    """

    layout: Layout
    episodes: int
    false_alarm: float
    expected: Floats
    frequency: Floats
    p_values: Floats
    n_tests: int
    rewards: RewardTest | None = None
    _unchecked: Booleans | None = None

    @property
    def unchecked(self) -> Booleans:
        """The pairs that sampling cannot check, since their mass lies in rare, long episodes."""
        return np.zeros(self.layout.shape, bool) if self._unchecked is None else self._unchecked

    @property
    def p_value(self) -> float:
        """The smallest p-value, corrected for the number of tests."""
        visits = float(self.p_values.min()) * self.n_tests
        return min(1.0, visits if self.rewards is None else 2 * min(visits, self.rewards.p_value))

    @property
    def passed(self) -> bool:
        """Whether `p_value` is above the false-alarm rate."""
        return self.p_value > self.false_alarm

    def worst(self, count: int = 5) -> list[Discrepancy]:
        """The pairs with the smallest p-values."""
        distance = np.abs(self.frequency - self.expected).ravel()
        ranking = np.lexsort((-self.frequency.ravel(), -distance, self.p_values.ravel()))
        order = ranking[: min(count, self.n_tests)]
        tables = (self.expected, self.frequency, self.p_values)
        return [
            Discrepancy(
                *divmod(pair, self.layout.n_actions), *(float(t.flat[pair]) for t in tables)
            )
            for pair in order.tolist()
        ]

    def _repr_html_(self) -> str:
        figures: dict[str, object] = {
            "pairs": self.n_tests,
            self._unit: self.episodes,
            "corrected p-value": self.p_value,
            "false-alarm rate": self.false_alarm,
            **self._remarks(),
        }
        rows = ([self.layout.describe(*pair[:2]), *pair[2:]] for pair in self.worst())
        worst = _html.table("Worst pairs", ["pair", "expected", "observed", "p-value"], rows)
        return _html.facts(f"Validation {'passed' if self.passed else 'FAILED'}", figures) + worst

    def __repr__(self) -> str:
        verdict = "passed" if self.passed else "FAILED"
        lines = [
            f"{verdict}: {self.n_tests:,} pairs over {self.episodes:,} {self._unit}, corrected "
            f"p-value {self.p_value:.3g}, false-alarm rate {self.false_alarm:g}. Worst pairs:"
        ]
        lines += [
            f"  {self.layout.describe(pair.state, pair.action)}: expected {pair.expected:.4g}, "
            f"observed {pair.observed:.4g}, p = {pair.p_value:.2g}"
            for pair in self.worst()
        ]
        lines += [f"{topic.capitalize()}: {text}" for topic, text in self._remarks().items()]
        return "\n".join(lines)

    @property
    def _unit(self) -> str:
        return "steps" if self.layout.average else "episodes"

    def _remarks(self) -> dict[str, str]:
        remarks = {}
        if (test := self.rewards) is not None:
            remarks["worst reward"] = (
                f"{self.layout.describe(test.state, test.action)} paid {test.reward:.10g} in "
                f"{test.observed:.1%} of its visits, expected {test.expected:.1%}, "
                f"corrected p = {test.p_value:.2g}"
            )
        if len(pairs := np.argwhere(self.unchecked)):
            heaviest = pairs[np.argsort(-self.expected[self.unchecked])[:3]].tolist()
            remarks["not checked"] = (
                f"sampling cannot check {len(pairs):,} pairs, whose visits come in rare, long "
                f"runs, such as {'; '.join(self.layout.describe(*pair) for pair in heaviest)}"
            )
        return remarks


def validate(
    mdp: MDP,
    policy: ArrayLike | None = None,
    *,
    episodes: int = 100_000,
    occupancy: ArrayLike | None = None,
    false_alarm: float = 0.001,
    seed: Seed = 0,
    progress: bool = False,
) -> Validation:
    """Sample episodes of a policy, uniform by default, and test the visits against its occupancy.

    Give `occupancy` to test another claim, such as that of a different model.
    With average reward, `episodes` is the expected number of steps of a long walk.
    """
    require_any_mdp(mdp)
    layout = mdp.layout
    policy = mdp.uniform_policy if policy is None else policy
    claim = mdp.occupancy(policy) if occupancy is None else layout.as_table(occupancy, "occupancy")
    _inputs.fraction("false_alarm", false_alarm)
    if not layout.has_cycles:
        visits = sample(mdp, policy, episodes=episodes, seed=seed, progress=progress).visits
        return compare_visits(layout, visits, claim, episodes=episodes, false_alarm=false_alarm)

    policy, claim = layout.as_policy(policy), claim.clip(0)
    episodes = checked_episodes(episodes, 1)
    planned = episodes_of(mdp, policy, episodes)
    cut = outlook(mdp, policy, planned, claim)
    checked_episodes(planned.number, math.ceil(cut.length))
    counts = play(mdp, policy, planned, cut.steps, seed, progress).visits.astype(float)
    exposure, n_tests = planned.exposure[:, None], max(1, int(np.count_nonzero(claim)))
    least, most = exposure * (claim - cut.beyond).clip(0), exposure * claim
    p_values, none = visit_p_values(counts, least, most, cut.returns), np.zeros(claim.shape)
    # No visit at all would pass, although that many independent visits would have been missed.
    unchecked = visit_p_values(none, least, most, cut.returns) * n_tests > false_alarm
    unchecked &= visit_p_values(none, most, most, none) * n_tests <= false_alarm
    unchecked &= (cut.returns > _MANY_RETURNS) | (least < most / 2)
    return Validation(
        layout, episodes, false_alarm, claim, counts / exposure, p_values, n_tests, None, unchecked
    )


def compare_visits(
    layout: Layout,
    visits: ArrayLike,
    occupancy: ArrayLike,
    *,
    episodes: int,
    upper: ArrayLike | None = None,
    false_alarm: float = 0.001,
) -> Validation:
    """Test visit counts against an occupancy, or against the range from `occupancy` to `upper`."""
    episodes = _inputs.count("episodes", episodes)
    counts = layout.as_table(visits, "visits")
    wrong = (counts < 0) | (counts > episodes) | (counts != counts.round())
    layout.refuse(wrong, counts, "visits", f"it must be a whole number from 0 to {episodes}")
    low = layout.as_table(occupancy, "occupancy").clip(0, 1)
    high = low if upper is None else layout.as_table(upper, "upper").clip(0, 1)
    whole = counts.astype(np.int64)
    too_few, too_many = bdtr(whole, episodes, low), bdtrc(whole - 1, episodes, high)
    return Validation(
        layout,
        episodes,
        _inputs.fraction("false_alarm", false_alarm),
        (counts / episodes).clip(low, high),
        counts / episodes,
        np.minimum(1, 2 * np.minimum(too_few, too_many)),
        max(1, int(np.count_nonzero((high > 0) & ((low > 0) | (high < 1))))),
    )
