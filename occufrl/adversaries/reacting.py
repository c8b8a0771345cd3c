"""Adversaries that choose each table just before its episode."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from occufrl import _inputs
from occufrl._inputs import Floats, frozen
from occufrl.adversaries.base import Adversary, Reaction
from occufrl.errors import InputError


class Function(Adversary):
    """`function(t)` or `function(t, rng)` gives the table of episode t = 1, 2, ...

    It is called just before that episode. If it has a parameter `policy`, with no default but None,
    it gets the policy about to be played. `oblivious=True` promises that it never looks at the
    learner, so that it can be called a block ahead and the run can take its compiled path.
    """

    def __init__(self, function: Callable[..., ArrayLike], *, oblivious: bool = False) -> None:
        if not callable(function) or isinstance(function, type):
            raise InputError(f"give a function of the episode or an Adversary, not {function!r}")
        if not isinstance(oblivious, int | np.bool_):
            raise InputError(f"oblivious must be True or False, not {oblivious!r}")
        try:
            signature = inspect.signature(function)
        except ValueError:
            raise InputError(f"{function!r} has no signature; wrap it in a lambda") from None
        asked = signature.parameters.get("policy")
        self._sees = asked is not None and (asked.default is None or asked.default is asked.empty)
        positional = [p for p in signature.parameters.values() if p.kind <= p.POSITIONAL_OR_KEYWORD]
        names = [one.name for one in positional]
        required = [one for one in positional if one.default is one.empty and one.name != "policy"]
        self._function, self._random = function, len(required) > 1
        self._place = names.index("policy") if "policy" in names[: 2 + self._random] else None
        self.oblivious, self._reacts = oblivious, not oblivious
        if oblivious and self._sees:
            raise InputError("a function that takes the policy is not oblivious")
        try:
            self._call(signature.bind, 1, None, None)
        except TypeError:
            raise InputError(
                "an adversary's function must take (t) or (t, rng), and may also take policy"
            ) from None

    def losses(self, episode: int, rng: np.random.Generator) -> ArrayLike:
        """The function's table. Only a run can ask one that needs the policy."""
        table: ArrayLike = self._call(self._function, episode, rng, None)
        return table

    def _reactions(self, rng: np.random.Generator) -> Reaction:
        if not self._sees:
            return super()._reactions(rng)
        return lambda episode, policy: self._call(self._function, episode, rng, policy)

    def _call(self, function: Callable[..., Any], episode: int, rng: Any, policy: Any) -> Any:
        arguments = [episode, rng] if self._random else [episode]
        if self._sees and self._place is None:
            return function(*arguments, policy=policy)
        if self._sees and self._place is not None:
            arguments.insert(self._place, policy)
        return function(*arguments)


class Reactive(Adversary):
    """ℓ_t = (1 − strength)·losses + strength·1{the likeliest action of the policy to be played}.

    Of actions that tie, the first counts. At full strength a deterministic policy loses 1 a step.
    """

    _reacts = True

    def __init__(self, losses: ArrayLike = 0.0, *, strength: float = 1.0) -> None:
        self._table = frozen(_inputs.floats("losses", losses))
        self._strength = _inputs.nonnegative("strength", strength)
        if self._strength > 1:
            raise InputError(f"strength must be at most 1, not {strength:g}")

    def losses(self, episode: int, rng: np.random.Generator) -> ArrayLike:
        """Refused, since the table depends on a policy."""
        raise InputError("a Reactive adversary has losses only for a policy; give it to oc.run")

    def _reactions(self, rng: np.random.Generator) -> Reaction:
        return self._against

    def _against(self, episode: int, policy: Floats) -> Floats:
        if self._table.shape not in (policy.shape, policy.shape[1:], ()):
            raise InputError(f"losses has shape {self._table.shape}, not {policy.shape}")
        likeliest = np.arange(policy.shape[1]) == policy.argmax(axis=1)[:, None]
        return np.asarray((1 - self._strength) * self._table + self._strength * likeliest)
