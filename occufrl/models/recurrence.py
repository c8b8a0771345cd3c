"""Walks that never end: closed classes, stationary distributions, gain and bias."""

from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from occufrl._inputs import Booleans, Floats, Integers
from occufrl.errors import SolverError
from occufrl.models.chains import MAX_IMPROVEMENTS, Chains
from occufrl.models.ending import closed_classes
from occufrl.passes.forms import Network

_MIXING_STEPS = 30
_TOO_SLOW = "the policy's walk takes too long to mix to compute with"


class EndlessChains(Chains):
    """The linear algebra of a network that nothing leaves, where the walk begins at `entry`.

    A policy's chain is cut at one state of each of its closed classes. The walk between two visits
    to that state is an episode, to which the methods of `Chains` apply.
    """

    def __init__(self, network: Network, entry: Floats) -> None:
        super().__init__(network, np.zeros(network.n_pairs))
        self.entry = entry

    def __reduce__(self) -> tuple[Any, ...]:
        return EndlessChains, (self.network, self.entry)

    def log_masses(self, log_policy: Floats, guess: Floats | None = None) -> Floats | None:
        """ln of the share of the steps that the walk spends at each state, in the long run."""
        label = self._classes(log_policy > -np.inf)
        if (log_mass := self._within_classes(log_policy, label, guess)) is None or not label.max():
            return log_mass
        cuts = _heaviest(log_mass, label)
        start = np.where(np.isin(np.arange(len(label)), cuts), 0.0, self.entry)
        if (visits := self.cut_at(cuts, start).log_masses(log_policy)) is None:
            return None
        arriving = np.exp(visits[self.network.owner] + log_policy) @ self.kernel + self.entry
        with np.errstate(divide="ignore"):
            log_shares: Floats = np.log(arriving[cuts] / arriving[cuts].sum())
        return log_mass + log_shares[label]

    def values(self, policy: Floats, losses: Floats, unit: Floats | None = None) -> Floats | None:
        """The bias, for each row of `losses`."""
        try:
            return self.gain_and_bias(policy, losses)[1]
        except SolverError:
            return None

    def gain_and_bias(self, policy: Floats, losses: Floats) -> tuple[Floats, Floats]:
        """g, the loss per step, and h, the expected sum of ℓ − g, by state and row of `losses`."""
        owner, label = self.network.owner, self._classes(policy > 0)
        cuts, mass, episodes = self._cut(policy, label)

        def class_means(by_pair: Floats) -> Floats:
            """At each state, the mean over the classes in which a walk from it may settle."""
            weights, at_cuts = mass[owner] * policy, np.zeros((len(by_pair), len(label)))
            at_cuts[:, cuts] = [np.bincount(label[owner] + 1, weights * row)[1:] for row in by_pair]
            if len(cuts) == 1:
                return at_cuts[:, cuts].repeat(len(label), axis=1)
            return _values(episodes, policy, (self.kernel @ at_cuts.T).T)

        gains = class_means(losses)
        biases = _values(episodes, policy, losses - gains[:, owner])
        biases[:, cuts] = 0
        return gains, biases - class_means(biases[:, owner])

    def plan(self, loss: Floats) -> tuple[Floats, Floats]:
        """A policy of least gain with one closed class, and its bias up to a constant.

        It is policy iteration. Where an improved policy has several classes, the best one stays.
        """
        net = self.network
        choice = np.lexsort((loss, net.owner))[net.first_pair[:-1]]
        for _ in range(MAX_IMPROVEMENTS):
            policy, cuts, mass, episodes = self._with_one_class(choice, loss)
            gain = mass @ loss[choice]
            sizes = np.abs(loss) + mass @ np.abs(loss[choice])
            bias, sizes = _values(episodes, policy, np.array([loss - gain, sizes]))
            bias[cuts] = 0
            if not self._improve(loss - gain, bias, sizes, choice):
                return bias, policy
        raise SolverError(f"policy iteration did not settle in {MAX_IMPROVEMENTS} rounds")

    def _with_one_class(
        self, choice: Integers, loss: Floats
    ) -> tuple[Floats, Integers, Floats, Chains]:
        """Lead every state to the best class of `choice`. Returns that policy, and its `_cut`."""
        while True:
            policy = np.bincount(choice, minlength=len(loss)).astype(np.float64)
            label = self._classes(policy > 0)
            cuts, mass, episodes = self._cut(policy, label)
            if len(cuts) == 1:
                return policy, cuts, mass, episodes
            best = cuts[np.bincount(label + 1, mass * loss[choice])[1:].argmin()]
            astray = np.ones(len(label), dtype=bool)
            astray[csgraph.breadth_first_order(self._moves(policy > 0).T, best)[0]] = False
            choice[astray] = self.cut_at(np.flatnonzero(~astray), self.entry).way_out[astray]

    def _cut(self, policy: Floats, label: Integers) -> tuple[Integers, Floats, Chains]:
        """Each class's heaviest state, the distribution within each, and the chain cut there."""
        with np.errstate(divide="ignore"):
            log_mass = self._within_classes(np.log(policy), label, None)
        if log_mass is None:
            raise SolverError(_TOO_SLOW)
        cuts = _heaviest(log_mass, label)
        return cuts, np.exp(log_mass), self.cut_at(cuts, self.entry)

    def _within_classes(
        self, log_policy: Floats, label: Integers, guess: Floats | None
    ) -> Floats | None:
        """ln of each closed class's own stationary distribution, and −∞ outside them."""
        if guess is None and not self.graph.methods[0]:
            guess = self._after_mixing(np.exp(log_policy))  # an iteration needs short episodes
        cuts = _heaviest(np.zeros(len(label)) if guess is None else guess, label)
        start = np.bincount(cuts, minlength=len(label)).astype(np.float64)
        guess = None if guess is None else guess - guess[cuts][label]
        if (visits := self.cut_at(cuts, start).log_masses(log_policy, guess)) is None:
            return None
        visits -= visits[_heaviest(visits, label)][label]
        return visits - np.log(np.bincount(label + 1, np.exp(visits))[1:])[label]

    def _after_mixing(self, policy: Floats) -> Floats:
        mass = np.ones(self.network.n_states)
        for _ in range(_MIXING_STEPS):
            mass = (mass + (mass[self.network.owner] * policy) @ self.kernel) / 2
        return np.log(mass)

    def _classes(self, played: Booleans) -> Integers:
        return self._all_classes if played.all() else closed_classes(self._moves(played))

    @cached_property
    def _all_classes(self) -> Integers:
        return closed_classes(self._moves(np.ones(self.network.n_pairs, dtype=bool)))

    def _moves(self, played: Booleans) -> sparse.csr_matrix:
        net, sources = self.network, self.graph.sources
        ends = net.owner[sources[played[sources]]], net.out_state[played[sources]]
        return sparse.csr_matrix((np.ones(len(ends[0])), ends), (net.n_states, net.n_states))


def _heaviest(log_mass: Floats, label: Integers) -> Integers:
    """The state of most mass in each class."""
    if not label.any():
        return np.array([log_mass.argmax()])
    order = np.lexsort((-log_mass, label))
    return order[np.searchsorted(label[order], np.arange(label.max() + 1))]


def _values(episodes: Chains, policy: Floats, losses: Floats) -> Floats:
    if (values := episodes.values(policy, losses)) is None:
        raise SolverError(_TOO_SLOW)
    return values
