"""What a compiled rollout is given, as plain numbers and arrays."""

from typing import NamedTuple

from occufrl._inputs import Floats, Integers

# A self-tuning learner's memory is a stack of these tables. Only the anytime rule has the last.
VISITS, MEAN, VARIANCE, PREDICTED, WITHHELD, SKIPPED, AWAITED = range(7)


class Simulator(NamedTuple):
    """The true model, as episodes are drawn from it. The last four are an `Outcomes`."""

    offsets: Integers
    initial: Floats
    start: Integers
    next_state: Integers
    probability: Floats
    loss: Floats


class EpisodeBatch(NamedTuple):
    """Consecutive episodes: what was drawn for each, and the arrays that playing them fills."""

    tables: Floats
    uniforms: Floats
    states: Integers
    actions: Integers
    losses: Floats
    expected: Floats  # ⟨q_t, ℓ_t⟩
    slots: Integers  # where in `policies` to keep the episode's, or −1
    policies: Floats

    def part(self, first: int, last: int | None = None) -> "EpisodeBatch":
        return EpisodeBatch._make([*(array[first:last] for array in self[:-1]), self.policies])


class Rule(NamedTuple):
    """How a learner updates, as its recipe states it: importance weighting at a constant rate.

    With a `range` it tunes itself instead, and the fields from there on are those of its parts.
    """

    eta: float = 0.0
    gamma: float = 0.0
    baseline: float = 0.0
    mirror: bool = False
    range: float = 0.0
    length: float = 0.0
    second_solve: bool = False
    cap: float = 0.0
    anytime: bool = False
    pooled_layers: int = 0
