"""Adversaries made of tables, and those that transform another's losses."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from occufrl import _inputs
from occufrl._inputs import Floats, Seed, frozen
from occufrl.adversaries.base import Adversary, Reaction
from occufrl.adversaries.reacting import Function
from occufrl.errors import InputError
from occufrl.models.layered import LayeredMDP, require_mdp


class _InBlocks(Adversary):
    def losses(self, episode: int, rng: np.random.Generator) -> Floats:
        table: Floats = np.asarray(self.block(range(episode, episode + 1), rng))[0]
        return table


class Fixed(_InBlocks):
    """The same table in every episode."""

    def __init__(self, losses: ArrayLike) -> None:
        self._table = frozen(_inputs.floats("losses", losses))

    def block(self, episodes: range, rng: np.random.Generator) -> Floats:
        return np.broadcast_to(self._table, (len(episodes), *self._table.shape))


class Bernoulli(_InBlocks):
    """Independent losses of 0 or 1. Their means are a table, or another adversary's losses."""

    def __init__(self, means: ArrayLike | Adversary) -> None:
        self._means = _or_fixed(means)
        self.length, self._reacts = self._means.length, self._means._reacts

    def block(self, episodes: range, rng: np.random.Generator) -> Floats:
        return _coins(self._means.block(episodes, rng.spawn(1)[0]), rng)

    def _reactions(self, rng: np.random.Generator) -> Reaction:
        means = self._means._reactions(rng.spawn(1)[0])
        return lambda episode, policy: _coins(means(episode, policy), rng)


class Switching(_InBlocks):
    """The tables in turn, changing `every` so many episodes or `after` one or several."""

    def __init__(
        self,
        tables: ArrayLike,
        *,
        every: int | None = None,
        after: int | Iterable[int] | None = None,
    ) -> None:
        if (every is None) == (after is None):
            raise InputError("give either every= or after=, to say when the losses switch")
        self._tables = _list_of_tables(tables)
        self._every = None if every is None else _episodes("every", every)
        listed: Any = after if np.iterable(after) else [] if after is None else [after]
        self._after = sorted(_episodes("after", one) for one in listed)

    def block(self, episodes: range, rng: np.random.Generator) -> Floats:
        numbers = np.arange(episodes.start, episodes.stop)
        phase = (
            (numbers - 1) // self._every if self._every else np.searchsorted(self._after, numbers)
        )
        return self._tables[phase % len(self._tables)]


class Given(_InBlocks):
    """A given sequence of tables, of shape (T, n_states, n_actions)."""

    def __init__(self, tables: ArrayLike) -> None:
        self._tables = _list_of_tables(tables)
        self.length = len(self._tables)

    def block(self, episodes: range, rng: np.random.Generator) -> Floats:
        return self._tables[episodes.start - 1 : episodes.stop - 1]


class Drifting(_InBlocks):
    """A straight line from each table to the next, taking `every` episodes, and round again."""

    def __init__(self, tables: ArrayLike, *, every: int) -> None:
        self._tables, self._every = _list_of_tables(tables), _episodes("every", every)

    def block(self, episodes: range, rng: np.random.Generator) -> Floats:
        leg, along = np.divmod(np.array(episodes) - 1, self._every)
        origin, goal = (self._tables[(leg + ahead) % len(self._tables)] for ahead in (0, 1))
        return _between(origin, goal, along / self._every)


class Corrupted(_InBlocks):
    """A table or another adversary, whose first `budget` episodes are turned into 1 − ℓ.

    A fractional budget moves one more episode that far, so Σ_t ‖corrupted ℓ_t − ℓ_t‖_∞ ≤ budget.
    `replacement` is a table to show instead of 1 − ℓ.
    """

    def __init__(
        self, losses: ArrayLike | Adversary, *, budget: float, replacement: ArrayLike | None = None
    ) -> None:
        self._honest, self._budget = _or_fixed(losses), _inputs.nonnegative("budget", budget)
        self._replacement = None if replacement is None else Fixed(replacement)
        self.length, self._reacts = self._honest.length, self._honest._reacts

    def block(self, episodes: range, rng: np.random.Generator) -> Floats:
        return self._corrupted(self._honest.block(episodes, rng), episodes, rng)

    def _reactions(self, rng: np.random.Generator) -> Reaction:
        honest = self._honest._reactions(rng)
        return lambda t, policy: self._corrupted([honest(t, policy)], range(t, t + 1), rng)[0]

    def _corrupted(self, tables: Any, episodes: range, rng: np.random.Generator) -> Floats:
        honest = _inputs.floats("losses", tables)
        shown = 1 - honest if self._replacement is None else self._replacement.block(episodes, rng)
        if shown.shape != honest.shape:
            raise InputError(f"replacement has shape {shown.shape[1:]}, not {honest.shape[1:]}")
        return _between(honest, shown, (self._budget + 1 - np.array(episodes)).clip(0, 1))


class Gap(Bernoulli):
    """Bernoulli losses of mean (1 − gap)/2 at one action of each state, (1 + gap)/2 elsewhere.

    `seed` picks those actions. Every other action has Q* − V* = gap, whatever the transitions.
    `means` is the table of mean losses.
    """

    def __init__(self, mdp: LayeredMDP, *, gap: float = 0.2, seed: Seed = 0) -> None:
        if not 0 < _inputs.number("gap", gap) <= 1:
            raise InputError(f"gap must be above 0 and at most 1, not {gap:g}")
        self.means = frozen(0.5 + gap * (0.5 - _hidden_actions(mdp, seed)))
        super().__init__(self.means)


class LowerBound(Bernoulli):
    """Fair coins, but for one action of each state whose mean is ½ − ε, too close to be found.

    ε = ¼·min(1, √((A − 1)/n)), where n is the state's expected visits in `episodes` of uniform
    play. If actions do not change the transitions, each state is the hard bandit of n rounds, and
    with even visits the regret is of order √(H|X||A|T). `means` is the table of mean losses.
    """

    def __init__(self, mdp: LayeredMDP, *, episodes: int, seed: Seed = 0) -> None:
        hidden, layout = _hidden_actions(mdp, seed), mdp.layout
        visits = _inputs.count("episodes", episodes) * mdp.occupancy(layout.uniform_policy).sum(1)
        others = layout.available.sum(axis=1) - 1
        margin = np.sqrt(others / np.maximum(visits, others.clip(1))) / 4
        self.means = frozen(0.5 - margin[:, None] * hidden)
        super().__init__(self.means)


def _or_fixed(losses: ArrayLike | Adversary) -> Adversary:
    if isinstance(losses, Adversary):
        return losses
    return Function(losses) if callable(losses) else Fixed(losses)


def _coins(given: ArrayLike, rng: np.random.Generator) -> Floats:
    means = _inputs.floats("the means of Bernoulli losses", given)
    if not (means.min(initial=0) >= 0 and means.max(initial=0) <= 1):
        wrong = means[~((means >= 0) & (means <= 1))][0]
        raise InputError(f"the means of Bernoulli losses must be in [0, 1], not {wrong:g}")
    return (rng.random(means.shape) < means).astype(np.float64)


def _episodes(name: str, count: object) -> int:
    """A checked number of episodes. One that no run reaches is cut to fit an integer array."""
    return min(_inputs.count(name, count), 2**62)


def _list_of_tables(tables: ArrayLike) -> Floats:
    stack = _inputs.floats("tables", tables)
    if stack.ndim < 2 or not len(stack):
        raise InputError("tables must be a list of loss tables")
    return frozen(stack)


def _between(origins: Floats, goals: Floats, shares: Floats) -> Floats:
    """Each table, moved its share of the way to its goal."""
    share = shares.reshape(-1, *[1] * (origins.ndim - 1))
    return (1 - share) * origins + share * goals


def _hidden_actions(mdp: LayeredMDP, seed: Seed) -> Floats:
    """A random deterministic policy."""
    require_mdp(mdp)
    draws = np.where(mdp.layout.available, _inputs.generator(seed).random(mdp.layout.shape), -1)
    return np.array(np.arange(mdp.n_actions) == draws.argmax(axis=1)[:, None], dtype=np.float64)
