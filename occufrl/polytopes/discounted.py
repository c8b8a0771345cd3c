"""What a discount changes in a confidence polytope: its passes become fixed points."""

import numpy as np
from scipy import sparse

from occufrl import passes
from occufrl._inputs import Floats, Integers, frozen
from occufrl.models.ending import cyclic_network
from occufrl.models.layers import with_data
from occufrl.models.layout import Layout
from occufrl.passes.forms import Network
from occufrl.polytopes.base import NOTHING
from occufrl.polytopes.geometry.base import Geometry
from occufrl.polytopes.geometry.discounted import DiscountedPairs, DiscountedTriples
from occufrl.polytopes.geometry.points import Answer
from occufrl.polytopes.mixing import Vertex
from occufrl.polytopes.plausible import ConfidencePolytope
from occufrl.polytopes.robust_values import Chooser, best_values, policy_values


class Discounted(ConfidencePolytope):
    """{q : Σ_a q(x′,a) = initial(x′) + γ Σ q(x,a) P(x′|x,a), and each row of P is plausible}."""

    def __repr__(self) -> str:
        return (
            f"{type(self).__name__}(discount={self.layout.discount:g}, "
            f"pairs={self.network.n_pairs}, transitions={len(self.network.out_state)})"
        )

    def _network_of(self, layout: Layout, inside: sparse.csr_array) -> Network:
        """Its rows are not discounted. An empty last layer says that every pair has one."""
        net = cyclic_network(inside, layout.available, layout.initial, 1.0)
        layers = frozen(net.layers[[0, 1, 1]])
        return net._replace(layers=layers, dense=frozen(np.zeros(2, dtype=bool)))

    def _geometry(self, on_triples: bool = False) -> Geometry:
        return DiscountedTriples(self) if on_triples else DiscountedPairs(self)

    def _chooser(self, loss: Floats, triple_loss: Floats = NOTHING, sign: float = 1.0) -> Chooser:
        """Chooses the cheapest rows, or with the sign −1 the dearest."""
        net, pattern = self.network, self.network.kernel()
        paid = triple_loss if triple_loss.size else np.zeros(len(net.out_state))

        def choose(values: Floats) -> tuple[sparse.csr_array, Floats]:
            onward = self.layout.discount * values
            _, rows = passes.best_expectations(net, self.row_sets, onward, paid, sign)
            return with_data(pattern, rows), loss + self._row_sums(rows * paid)

        return choose

    def _plan(self, loss: Floats, pessimistic: bool) -> tuple[Floats, Floats, Floats]:
        net, choose = self.network, self._chooser(loss, sign=-1.0 if pessimistic else 1.0)
        found = best_values(choose, net.owner, self.layout.discount)
        values = np.minimum.reduceat(found.action_values, net.first_pair[:-1])
        return values, found.action_values, found.rows.data

    def least_value(self, loss: Floats, triple_loss: Floats = NOTHING) -> float:
        net = self.network
        found = best_values(self._chooser(loss, triple_loss), net.owner, self.layout.discount)
        return float(net.initial @ found.values) - found.error

    def _vertex(self, loss: Floats) -> Vertex:
        found = best_values(self._chooser(loss), self.network.owner, self.layout.discount)
        with np.errstate(divide="ignore"):
            answer = Answer(np.log(found.policy), found.values, 0, np.log(found.rows.data))
        return Vertex(found.policy, self._geometry().follow(answer).occupancy, found.rows.data)

    def _reach(self, policy: Floats, states: Integers, sign: float) -> Floats:
        """The least (sign 1) or greatest (sign −1) discounted number of visits to each state."""
        net, bounds = self.network, np.zeros(len(states))
        for k, target in enumerate(self._network_state[states]):
            choose = self._chooser(sign * (net.owner == target))
            found = policy_values(choose, net.owner, self.layout.discount, policy.take(net.pairs))
            bounds[k] = abs(net.initial @ found.values)
        return bounds
