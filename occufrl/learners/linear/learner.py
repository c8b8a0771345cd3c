"""The learner that `linear-po` and `lsvi-ucb` are two settings of."""

from functools import partial
from typing import Any

import numpy as np

from occufrl import _inputs
from occufrl._inputs import Booleans, Floats, Integers
from occufrl.errors import InputError
from occufrl.learners.base import Learner, State, nested, part_of
from occufrl.learners.linear.fits import RidgeFit, Steps
from occufrl.learners.linear.planning import Transitions, choose
from occufrl.models.episode import Episode
from occufrl.models.features import Features, features_on, row_in
from occufrl.models.layout import Layout

_LANDMARKS = 128
_MAX_ENTRIES = 3 * 10**7  # of one array
_CHUNK = 2**16  # entries of the features at a time, which stay in the processor's cache


class LinearLearner(Learner):
    """Fits the losses and the transitions by least squares, and plans backward with a bonus.

    `probabilities` computes its policy at one state, and `features` is what it sees of a state.
    """

    _takes_delay = _takes_totals = False

    def __init__(
        self,
        fit: type[RidgeFit],
        model: Features | Layout,
        episodes: int,
        *,
        features: Any = None,
        pooled: bool | None = None,
        bonus: float = 1.0,
        landmarks: int | None = None,
    ) -> None:
        if pooled not in (None, True, False):
            raise InputError(f"pooled must be True or False, not {pooled!r}")
        self.features, self._own_layout = _described(model, features, bool(pooled))
        horizon, n_actions = self.features.horizon, self.features.n_actions
        super().__init__(self._own_layout or Layout([1] * horizon, n_actions))
        self._groups = 1 if (self.features.stationary if pooled is None else pooled) else horizon
        dimension = self.features.dimension
        if landmarks is None:  # one-hot features have a place for every state
            landmarks = max(_LANDMARKS, dimension // n_actions)
        capacity = _inputs.count("landmarks", landmarks, least=2)
        _check_size(
            max(self._groups * dimension * max(dimension, n_actions * capacity), capacity**2)
        )
        self._width = _inputs.nonnegative("bonus", bonus)
        self._fit = fit(self._groups, dimension, n_actions)
        self._transitions = Transitions(horizon, self._groups, n_actions, dimension, capacity)
        self._layers: list[Floats] = []
        self._available: Booleans | None = None
        if self._own_layout is not None:
            self._list_states(self._own_layout)
        self._plan(0)

    def probabilities(self, h: int, state: Any) -> Floats:
        """π(·|state) in layer h, which counts from 0."""
        if (h := _inputs.count("h", h, least=0)) >= self.features.horizon:
            raise InputError(f"h must be below the horizon, {self.features.horizon}, not {h}")
        if self._own_layout is not None:
            state = row_in(self._own_layout, h, state)
        available = None if self._available is None else self._available[state, :, None]
        return self._values.policy(h, self.features(h, state)[:, :, None], available)[:, 0]

    @property
    def policy(self) -> Floats:
        """The policy at every state, if the learner was made for a model or has run on one."""
        if not self._layers:
            raise InputError("Features list no states; ask for learner.probabilities(h, state)")
        table = np.empty(self.layout.shape[::-1])
        size = max(1, _CHUNK // (self.features.n_actions * self.features.dimension))
        for h, layer in enumerate(self._layers):
            for first in range(0, layer.shape[2], size):
                part, start = layer[:, :, first : first + size], self.layout.offsets[h] + first
                rows = slice(start, start + part.shape[2])
                available = None if self._available is None else self._available[rows].T
                table[:, rows] = self._values.policy(h, part, available)
        return table.T

    def update(self, episode: Episode) -> None:
        """Learn from an episode that was played with the current probabilities."""
        if self._own_layout is not None or not isinstance(episode, Episode):
            return super().update(episode)
        if not episode._from_loop:
            episode._check_steps(self.features.horizon, self.features.n_actions)
            self._check_origin(episode)
        self.learn(episode)
        self.rounds += 1

    def learn(self, episode: Episode) -> None:
        """Add the episode to both regressions, and plan again."""
        # The features are checked here, before anything changes.
        states = episode._visited()
        offered = np.array([self.features(h, state) for h, state in enumerate(states)])
        available = None if self._available is None else self._available[states]
        steps = self._by_group(offered, available, episode.actions.astype(np.int64), episode.losses)
        if available is not None:  # a landmark repeats an available action in place of the others
            stand_in = offered[np.arange(len(offered)), available.argmax(axis=1), None]
            offered = np.where(available[:, :, None], offered, stand_in)
        pad = partial(self._padded, length=len(offered))
        known = pad(np.ones(len(offered) - 1)) > 0
        self._transitions.add(steps.taken, pad(offered[1:]), known, self._values)
        if episode.after_end is not None:
            h = len(offered) - 1
            self._transitions.add_end(h, offered[h, int(episode.actions[h])], episode.after_end)
        self._fit.add(steps, self.rounds)
        self._plan(self.rounds + 1)

    def get_state(self) -> State:
        """The sums of both regressions."""
        fit = {name: array.copy() for name, array in vars(self._fit).items()}
        state = nested("fit", fit) | nested("transitions", self._transitions.get_state())
        return state | {"rounds": self.rounds}

    def set_state(self, state: State) -> None:
        """Continue from what `get_state` gave."""
        vars(self._fit).update({k: np.array(array) for k, array in part_of("fit", state).items()})
        self._transitions.set_state(part_of("transitions", state))
        self.rounds = int(state["rounds"])
        self._plan(self.rounds)

    def _list_states(self, layout: Layout) -> None:
        """Take the rows of a model as the states, so that `policy` is a table."""
        if layout.has_cycles:
            raise InputError(f"{self.name or 'this learner'} needs a model with a horizon")
        if not self._layers or (self._own_layout is None and layout is not self.layout):
            self._layers = [self.features._of_layer(layout, h) for h in range(layout.horizon)]
            self.layout = layout
            self._available = None if layout.available.all() else layout.available

    def _plan(self, rounds: int) -> None:
        estimate = self._fit.estimate(rounds, self._width)
        self._values = self._transitions.plan(estimate, self._fit.scale)

    def _by_group(
        self, offered: Floats, available: Booleans | None, actions: Integers, losses: Floats
    ) -> Steps:
        length, (weights, bonus, rates) = len(offered), self._values
        pad = partial(self._padded, length=length)
        optimism = bonus(slice(None), pad(offered).transpose(2, 0, 3, 1))
        values = np.einsum("had,hd->ah", offered, weights[:length])
        values -= optimism.reshape(len(values), -1)[:, :length]
        rate = None if rates is None else rates[:length]
        policy = choose(values, rate, None if available is None else available.T).T
        taken = offered[np.arange(length), actions]
        return Steps(*map(pad, (offered, policy, taken, losses, np.ones(length))))

    def _padded(self, by_step: Floats, length: int) -> Floats:
        """(step, ...) as (group, step, ...), for an episode of this length."""
        padded = np.zeros((max(self._groups, length), *by_step.shape[1:]))
        padded[: len(by_step)] = by_step
        return padded.reshape(self._groups, -1, *by_step.shape[1:])


class _OneHot:
    """A feature for each pair of a layer."""

    def __init__(self, layout: Layout) -> None:
        self._offsets, self._n_actions = layout.offsets, layout.n_actions
        self._dimension = max(layout.layer_sizes) * layout.n_actions
        _check_size(layout.available.size * self._dimension)

    def __call__(self, h: int, state: int) -> Floats:
        return np.eye(
            self._n_actions, self._dimension, (state - self._offsets[h]) * self._n_actions
        )


def _described(
    model: Features | Layout, given: Any, pooled: bool
) -> tuple[Features, Layout | None]:
    """The features, and the layout if the states are a model's."""
    if isinstance(model, Features):
        if given is None:
            return model, model._layout
        if model._layout is None:
            raise InputError("give either Features, or a model and features=, not both")
        model = model._layout
    if given is None and pooled and not model.stationary:
        raise InputError("pooled=True needs features=, or a model whose layers are all alike")
    return features_on(model, _OneHot(model) if given is None else given), model


def _check_size(entries: int) -> None:
    if entries > _MAX_ENTRIES:
        raise InputError(
            f"the learner would keep arrays of {entries:,} numbers, above the limit of "
            f"{_MAX_ENTRIES:,}; use features= of a smaller dimension, or pooled=True"
        )
