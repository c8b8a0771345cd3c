"""Whether a step toward a goal has a minimiser when nothing bounds the length of its episodes."""

import numpy as np

from occufrl._inputs import Floats
from occufrl.models.chains import Chains
from occufrl.regularizers import Regularizer
from occufrl.regularizers.coupled import Coupled

_MAX_ROUNDS = 100
_LONGEST = 1e12  # steps, beyond which a policy counts as circling for ever


def has_no_minimum(chains: Chains, cost: Floats, psi: Regularizer) -> bool:
    """Whether adding ever more flow around some cycles keeps lowering ⟨cost, q⟩ + ψ(q).

    It is False for a regularizer whose growth is not known.
    """
    if isinstance(psi, Coupled):
        return psi.causal_alone and _soft_values_diverge(chains, cost, psi.causal)
    if psi.powers is None or psi.powers.exponents.max() >= 0:
        return False
    # Here φ′ rises to 0 from below, so a cycle that costs nothing gains already.
    return bool(cost.min() <= 0) and chains.plan(cost - 1e-11 * (np.abs(cost).max() or 1)) is None


def _soft_values_diverge(chains: Chains, cost: Floats, temperatures: Floats) -> bool:
    """Soft policy iteration. Its values only fall, and they settle if they have a limit."""
    from occufrl.passes.cycles import normalise

    net = chains.network
    temperature = temperatures.take(net.owner)
    policy = np.bincount(chains.way_out, minlength=net.n_pairs).astype(np.float64)
    log_policy, before = np.zeros(net.n_pairs), np.inf
    for _ in range(_MAX_ROUNDS):
        found = chains.evaluate(policy, np.array([cost + temperature * log_policy, 1 + 0 * cost]))
        if found is None or found[0][1].max() > _LONGEST:
            return True
        (values, _), (action_values, _) = found
        if (before - values <= 1e-9 * (1 + np.abs(values))).all():
            return False
        policy, log_policy, _ = normalise(net.first_pair, -action_values / temperature)
        before = values
    return True
