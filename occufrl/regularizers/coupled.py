"""Regularizers that couple the actions of a state: causal entropy, and ψ of the state masses."""

import copy
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from occufrl._inputs import Floats, Integers
from occufrl._late import cp
from occufrl.errors import InputError
from occufrl.models.layout import Layout
from occufrl.passes.forms import summing_matrix
from occufrl.regularizers.base import Regularizer, Terms, WeightedSum
from occufrl.regularizers.builtin import NAMED, SHANNON, as_regularizer


class _ByState(Regularizer):
    """Its three methods take a table, with a row for each state."""

    _separable = False

    def on_pairs(self, layout: Layout, pairs: Integers) -> Regularizer:
        return Coupled(self, layout, pairs)


@dataclass(frozen=True)
class CausalEntropy(_ByState):
    """Σ q(x,a) ln π(a|x). Alone, its step is soft value iteration at the temperature 1/η."""

    def value(self, q: Floats) -> Floats:
        return SHANNON.value(q) - q * np.log(np.where(q > 0, _masses(q), 1.0))

    def derivative(self, q: Floats) -> Floats:
        return np.log(q / _masses(q))

    def second_derivative(self, q: Floats) -> Floats:
        return 1 / q - 1 / _masses(q)

    @cached_property
    def steep(self) -> bool:
        return True


@dataclass(frozen=True, init=False, repr=False)
class OnStates(_ByState):
    """Σ φ(q(x)), a regularizer of the state masses q(x) = Σ_a q(x,a).

    Alone it need not fix the policy, so its step is held to the gap.
    """

    regularizer: Regularizer

    def __init__(self, regularizer: Regularizer | str) -> None:
        inner = as_regularizer(regularizer)
        if not inner._separable:
            raise InputError(f"OnStates takes a regularizer such as Shannon(), not {inner!r}")
        vars(self)["regularizer"] = inner

    def __repr__(self) -> str:
        return f"OnStates({self.regularizer!r})"

    def value(self, q: Floats) -> Floats:
        return np.asarray(self.regularizer.value(_masses(q)) / q.shape[-1])

    def derivative(self, q: Floats) -> Floats:
        return self.regularizer.derivative(_masses(q))

    def second_derivative(self, q: Floats) -> Floats:
        return self.regularizer.second_derivative(_masses(q))

    @cached_property
    def steep(self) -> bool:
        return False


NAMED["causal-entropy"] = CausalEntropy()


def _masses(q: Floats) -> Floats:
    return np.broadcast_to(q.sum(axis=-1, keepdims=True), q.shape)


def sort_terms(regularizer: Regularizer) -> tuple[Terms, Terms, Terms]:
    """The terms on pairs, Shannon at the weights of causal entropy, and the terms on states."""
    terms = regularizer._terms()
    return (
        tuple((weight, part) for weight, part in terms if part._separable),
        tuple((weight, SHANNON) for weight, part in terms if isinstance(part, CausalEntropy)),
        tuple(
            (weight * inner_weight, inner)
            for weight, part in terms
            if isinstance(part, OnStates)
            for inner_weight, inner in part.regularizer._terms()
        ),
    )


def separable_counterpart(regularizer: Regularizer) -> Regularizer:
    """Shannon for causal entropy, and φ on the pairs for φ on the states."""
    if isinstance(regularizer, Coupled):
        placed = regularizer.inner or SHANNON
        return placed if regularizer.unit == 1 else regularizer.unit * placed
    if regularizer._separable:
        return regularizer
    terms = sum(sort_terms(regularizer), ())
    return terms[0][1] if len(terms) == 1 and np.all(terms[0][0] == 1) else WeightedSum(terms)


def on_simplex(regularizer: Regularizer) -> Regularizer:
    """The regularizer of one state's policy, whose mass is 1."""
    if sort_terms(regularizer)[2]:
        raise InputError(
            f"{regularizer!r} needs the states' masses, which a learner that takes a step at each "
            'state does not have; use "ftrl" or "o-reps"'
        )
    return separable_counterpart(regularizer)


class Coupled(Regularizer):
    """Σ φ(z) + Σ w(x) z ln(z/m(x)) + Σ χ(m(x)), for a vector z whose entries are sorted by state.

    That is unit·`inner`(z), which is separable, plus χ(m) − w·m ln m at each state. Certificates
    and solvers linearise the second part. `slope` is the whole gradient, and `curvature` that of
    the first part.
    """

    _separable = False

    def __init__(self, source: Regularizer, layout: Layout, pairs: Integers) -> None:
        self._source, self._layout, self._pairs = source, layout, pairs
        first = np.ones(len(pairs), dtype=bool)
        states = pairs // layout.n_actions
        first[1:] = states[1:] != states[:-1]
        self.starts, self.state = np.flatnonzero(first), first.cumsum() - 1
        on_pairs, entropic, on_states = sort_terms(source)

        self.unit = 1.0
        self.inner: Regularizer | None = None
        if both := on_pairs + entropic:
            if all(part == SHANNON and not weight.ndim and weight for weight, part in both):
                self.unit, self.inner = float(sum(weight for weight, _ in both)), SHANNON
            else:
                self.inner = WeightedSum(both).on_pairs(layout, pairs)
        self.on_entries = WeightedSum(on_pairs)._reweighted(self._by_entry) if on_pairs else None
        self.causal = np.zeros(len(self.starts))
        for weight, _ in entropic:
            self.causal += self._by_state(weight) if weight.ndim else weight
        self.on_states = WeightedSum(on_states)._reweighted(self._by_state) if on_states else None
        for _, part in on_states:
            part._require_separable(len(self.starts))
        self._causal_alone = not on_pairs and not on_states

    def __repr__(self) -> str:
        return repr(self._source)

    @cached_property
    def steep(self) -> bool:
        return self.inner is not None and self.inner.steep

    def with_states_times(self, factor: float) -> "Coupled":
        """The same, with χ taken that many times."""
        if self.on_states is None or factor == 1:
            return self
        scaled = copy.copy(self)
        scaled.on_states = WeightedSum((factor * self.on_states)._terms())
        return scaled

    def log_masses(self, log_q: Floats) -> Floats:
        """ln m."""
        return np.logaddexp.reduceat(log_q, self.starts)

    def mass_slope(self, log_mass: Floats) -> Floats:
        """χ′(m) − w·(1 + ln m)."""
        slope = -np.where(self.causal > 0, self.causal * (1 + log_mass), 0.0)
        return slope if self.on_states is None else slope + self.on_states.slope(log_mass)

    def mass_curvature(self, log_mass: Floats) -> Floats:
        """m·χ″(m) − w."""
        on_states = 0.0 if self.on_states is None else self.on_states.curvature(log_mass)
        return np.asarray(on_states - self.causal)

    def value(self, q: Floats) -> Floats:
        """Terms whose sum is ψ. A state's own term is at its first entry."""
        mass = np.add.reduceat(q, self.starts)
        terms = self.causal[self.state] * SHANNON.value(q / np.where(mass, mass, 1)[self.state])
        terms *= mass[self.state]
        if self.on_states is not None:
            terms[self.starts] += self.on_states.value(mass)
        return np.asarray(terms if self.on_entries is None else terms + self.on_entries.value(q))

    def derivative(self, q: Floats) -> Floats:
        return self.slope(np.log(q))

    def second_derivative(self, q: Floats) -> Floats:
        mass = np.add.reduceat(q, self.starts)
        by_state = self.mass_curvature(np.log(mass)) / mass
        return np.asarray(self.curvature(np.log(q)) / q + by_state[self.state])

    def slope(self, log_q: Floats) -> Floats:
        log_mass = self.log_masses(log_q)
        slope = self._causal_slope(log_q, log_mass)
        if self.on_states is not None:
            slope += self.on_states.slope(log_mass)[self.state]
        return slope if self.on_entries is None else slope + self.on_entries.slope(log_q)

    def curvature(self, log_q: Floats) -> Floats:
        return (
            np.zeros(len(log_q)) if self.inner is None else self.unit * self.inner.curvature(log_q)
        )

    def log_inverse(self, slope: Floats, near: Floats | None = None) -> Floats:
        raise InputError(f"{self!r} couples the actions of a state, so it has no inverse by entry")

    def _minorant(self, log_q: Floats, slopes: Floats, most: float = 1.0) -> tuple[Floats, float]:
        """Each part gets a share of the slopes at which its own conjugate is known."""
        log_mass = self.log_masses(log_q)
        if self.on_entries is not None:
            coupled = self.slope(log_q) - self.on_entries.slope(log_q)
            own, excess = _where_weighted(self.on_entries, log_q, slopes - coupled, most)
            return own + coupled, excess
        level = np.maximum.reduceat(slopes, self.starts)
        own, excess = np.zeros(len(slopes)), 0.0
        if self.inner is not None:
            logits = (slopes - level[self.state]) / self.causal[self.state]
            log_total = self.log_masses(logits)
            own, level = self._causal_slope(logits, log_total), level + self.causal * log_total
            excess = float(np.exp(log_q) @ (self._causal_slope(log_q, log_mass) - own))
        if self.on_states is not None:
            level, more = _where_weighted(self.on_states, log_mass, level, most)
            own, excess = own + level[self.state], excess + more
        return own, max(excess, 0.0)

    def to_cvxpy(self, q: Any) -> Any:
        return self.cone_form(q, power_cones=True)

    def cone_form(self, q: Any, *, power_cones: bool) -> Any:
        """The whole of ψ, as a scalar."""
        summing = summing_matrix(self.state, len(self.starts))
        mass = summing @ q
        parts = ((self.on_entries, q), (self.on_states, mass))
        terms = [cp.sum(one.cone_form(z, power_cones=power_cones)) for one, z in parts if one]
        if self.causal.any():
            terms.append(self.causal[self.state] @ cp.rel_entr(q, summing.T @ mass))
        return sum(terms)

    def _causal_slope(self, log_q: Floats, log_mass: Floats) -> Floats:
        weights = self.causal[self.state]
        return np.asarray(weights * np.where(weights > 0, log_q - log_mass[self.state], 0.0))

    def _by_entry(self, table: Floats) -> Floats:
        return self._layout.as_table(table, "the weights of the regularizer").take(self._pairs)

    def _by_state(self, table: Floats) -> Floats:
        weights = self._by_entry(table)
        for entry in np.flatnonzero(weights != weights[self.starts][self.state])[:1]:
            state = int(self._pairs[entry]) // self._layout.n_actions
            raise InputError(
                f"CausalEntropy and OnStates need one weight, and one eta, for all the actions of "
                f"a state, but those of {self._layout.describe(state)} differ"
            )
        return weights[self.starts]


def _where_weighted(
    part: Regularizer, log_q: Floats, slopes: Floats, most: float
) -> tuple[Floats, float]:
    """`_minorant`, with the slope 0 at entries of weight 0, where the part is flat."""
    weighted = part.curvature(np.full(len(slopes), -1.0)) > 0
    return part._minorant(log_q, np.where(weighted, slopes, 0.0), most)
