"""The options of `solve`, taken from the library's registries, each with a cvxpy form."""

import inspect

import cvxpy as cp
import numpy as np

import occufrl as oc
from occufrl.regularizers.builtin import NAMED


class Mixed(oc.Regularizer):
    """A user's own φ, which is no power of q."""

    def value(self, q):
        return q * np.log(q) + np.exp(q)

    def derivative(self, q):
        return 1 + np.log(q) + np.exp(q)

    def second_derivative(self, q):
        return 1 / q + np.exp(q)

    def to_cvxpy(self, q):
        return cp.exp(q) - cp.entr(q)


REGULARIZERS = NAMED | {
    "sum": oc.Tsallis(0.5) + 0.5 * oc.LogBarrier(),
    "own": Mixed(),
    "states": oc.OnStates(oc.Shannon()),
    "states+pairs": oc.OnStates(oc.Shannon()) + oc.Shannon(),
}
# ψ entry by entry, from z, the mass m of each entry's state, and the number n of its entries.
_FORMS = {
    "shannon": lambda z, m, n: -cp.entr(z),
    "tsallis": lambda z, m, n: -2 * cp.sqrt(z),
    "log-barrier": lambda z, m, n: -cp.log(z),
    "euclidean": lambda z, m, n: cp.square(z) / 2,
    "causal-entropy": lambda z, m, n: cp.rel_entr(z, m),
    "sum": lambda z, m, n: -2 * cp.sqrt(z) - 0.5 * cp.log(z),
    "states": lambda z, m, n: -cp.entr(m) / n,
    "states+pairs": lambda z, m, n: -cp.entr(m) / n - cp.entr(z),
}


def penalty(name, z, states, weights):
    """Σ weights·ψ. A regularizer without a form above is trusted for its own."""
    same = (states[:, None] == states).astype(float)
    form = _FORMS.get(name, lambda z, m, n: REGULARIZERS[name].to_cvxpy(z))
    return weights @ form(z, same @ z, same.sum(axis=1))


def objective_of(name, shape):
    """A built-in objective, made from the names of its parameters."""
    rng, kind = np.random.default_rng(3), getattr(oc.objectives, name)
    needs = inspect.signature(kind).parameters
    target = rng.uniform(0.05, 0.3, 2 if "features" in needs else shape)
    known = {"features": rng.normal(size=(*shape, 2)), "target": target, "weight": 0.5}
    return kind(**{key: value for key, value in known.items() if key in needs})
