"""What ends a stationary source's episodes, and the losses that stand for its rewards then."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from occufrl import _inputs
from occufrl._inputs import Booleans, Floats
from occufrl.environments.environment import GoalRewardMap, RewardMap
from occufrl.environments.labels import Finder
from occufrl.environments.warnings import DISCOUNTS, warn_of_discount
from occufrl.errors import InputError

SINK = "terminated"


class Ending(NamedTuple):
    """A horizon, a discount and a goal as the user gave them, or that the walk never ends."""

    horizon: int | None = None
    discount: float | None = None
    goal: Any = None
    average: bool = False

    @property
    def is_given(self) -> bool:
        return self.average or any(part is not None for part in self[:3])

    def checked(self) -> "Ending":
        """With plain numbers, provided that the parts fit each other."""
        horizon, discount = self.horizon, self.discount
        if horizon is not None:
            horizon = _inputs.count("horizon", horizon)
            _inputs.check_size(horizon, 0)
        if discount is not None and not 0 < (discount := _inputs.number("discount", discount)) <= 1:
            raise InputError(f"discount must be above 0 and at most 1, not {discount:g}")
        if not isinstance(self.average, bool | np.bool_):
            raise InputError(f"average must be True or False, not {self.average!r}")
        if self.average and (self.horizon is not None or self.discount not in (None, 1)):
            raise InputError(
                "the average reward is that of a walk which never ends; with --average "
                "(average=True in Python), leave out --horizon and --discount"
            )
        return self._replace(horizon=horizon, discount=discount)

    def require(self, name: str, *, has_start: bool) -> None:
        if not self.is_given:
            also = "" if has_start else ", and the start state with --start (start=)"
            raise InputError(
                f"{name} does not say how long an episode is; give the number of steps with "
                f"--horizon (horizon= in Python){also}. Without a horizon, give --discount, "
                "--goal or --average (discount=, goal=, average=True)"
            )

    def with_stated(self, name: str, stated: Mapping[str, Any]) -> "Ending":
        """Completed by the horizon, or else the discount, that the source itself states."""
        ending = self
        if stated.get("average") is True and not self.is_given:
            ending = self._replace(average=True)
        if self.horizon is None and not ending.average and stated.get("horizon") is not None:
            horizon = _inputs.count(f"the horizon of {name}", stated["horizon"])
            ending = self._replace(horizon=horizon)
        if self.discount is not None:
            return ending
        if ending.horizon is None and not ending.average:
            return ending._replace(discount=_stated_discount(name, stated))
        warn_of_discount(name, stated, average=ending.average)
        return ending


def _stated_discount(name: str, attributes: Mapping[str, Any]) -> float | None:
    """The discount that a source states, unless that is 1."""
    stated = [(key, attributes[key]) for key in DISCOUNTS if attributes.get(key) is not None]
    values = {_inputs.number(f"the {key} of {name}", np.squeeze(one)) for key, one in stated}
    if len(values) > 1:
        raise InputError(f"{name} states several discounts; give --discount (discount= in Python)")
    return next(iter(values - {1.0}), None)


def is_sink(label: Hashable) -> bool:
    """Whether a label is the sink's, which gets a star for each state that already has its name."""
    return isinstance(label, str) and label.rstrip("*") == SINK


def find_goal(goal: Any, labels: Sequence[Hashable], over: Booleans, name: str) -> Booleans:
    """Which states the goal names. "terminated" names those where the episode is `over`."""
    found, states = np.zeros(len(labels), dtype=bool), Finder(labels)
    if goal is None:
        return found
    several = isinstance(goal, Iterable) and not isinstance(goal, str)
    for label in goal if several and states.find(goal) is None else [goal]:
        position = None if isinstance(label, bool | np.bool_) else states.find(label)
        if isinstance(label, str) and label == SINK and (over.any() or position is None):
            if not over.any():
                raise InputError(
                    f"{name} has no transition or state that ends an episode; give the labels of "
                    "the goal states with --goal (goal= in Python)"
                )
            found |= over
        elif position is None:
            raise InputError(
                f"unknown goal {label!r}: it is not a state of {name}; the states are "
                f"{states.choices(label)}"
            )
        if position is not None:
            found[position] = True
    if not found.any():
        raise InputError("goal must name at least one state")
    return found


def losses_to_goal(reward: Floats, exits: Floats) -> tuple[RewardMap, Floats]:
    """The map and the losses, where each transition ends the episode with the chance `exits`.

    A constant on every reward would change the best path, but one on the last step does not. So
    only that is taken off, until no reward is positive where it can be helped.
    """
    at_end = float((reward[exits > 0] / exits[exits > 0]).max(initial=0.0))
    rest = np.where(exits > 0, (reward - at_end * exits).clip(max=0), reward)
    span = float(np.abs(rest).max()) or 1.0
    reward_map = GoalRewardMap(0.0, span, at_end) if at_end else RewardMap(0.0, span)
    return reward_map, reward_map.loss(rest)
