"""Whether a step toward a goal has a minimiser when nothing bounds the length of its episodes."""

from typing import cast

import numpy as np

from occufrl._inputs import Floats
from occufrl.models.chains import Chains
from occufrl.models.soft_planning import soft_plan
from occufrl.regularizers import Regularizer
from occufrl.regularizers.coupled import Coupled


def has_no_minimum(chains: Chains, cost: Floats, psi: Regularizer) -> bool:
    """Whether adding ever more flow around some cycles keeps lowering ⟨cost, q⟩ + ψ(q).

    It is False for a regularizer whose growth is not known.
    """
    if psi._causal_alone:
        return not soft_plan(chains, cost, cast(Coupled, psi).causal, may_circle=True)
    if psi.powers is None or psi.powers.exponents.max() >= 0:
        return False
    # Here φ′ rises to 0 from below, so a cycle that costs nothing gains already.
    return bool(cost.min() <= 0) and chains.plan(cost - 1e-11 * (np.abs(cost).max() or 1)) is None
