"""Triples over Ω_t, the step of the REPS papers."""

import math
from typing import Any

import numpy as np

from occufrl._inputs import Floats, Integers
from occufrl.jit.ahead import compile_elsewhere
from occufrl.polytopes import kernels
from occufrl.polytopes.geometry.base import Domain
from occufrl.polytopes.geometry.optimistic_kernel import OptimisticKernel, transition_keys
from occufrl.polytopes.geometry.points import NOTHING, Answer, Certificate, Measured, Point, vector
from occufrl.regularizers import SHANNON, Regularizer


class Triples(OptimisticKernel):
    """z is q(x,a,x′) on the network's transitions, followed by q on the last layer's pairs."""

    name = "triples"
    differentiable = True

    def __init__(self, polytope: Domain) -> None:
        super().__init__(polytope)
        if not self.has_cycles:
            example = tuple(self.network), self.sets, NOTHING, NOTHING, NOTHING
            compile_elsewhere(kernels.certify_triples, example)

    def has_residual(self, regularizer: Regularizer) -> bool:
        return regularizer == SHANNON

    def measure(self, cost: Floats, regularizer: Regularizer, answer: Answer) -> Certificate:
        if not self.has_residual(regularizer):
            return Certificate(self.follow(answer), math.inf, None)
        log_weights, log_rows = self.read(answer)
        arguments = tuple(self.network), self.sets, cost, log_weights, log_rows
        return Measured(*kernels.certify_triples(*arguments)).certificate(log_rows)

    def spread(self, values: Any) -> Any:
        return self.network.spread(values)

    def log_coordinates(self, point: Point) -> Floats:
        return point.log_coordinates(self.network, on_triples=True)

    def keys(self) -> Integers:
        last = self.network.pairs[self.network.n_moving_pairs :] * self.polytope.layout.n_states
        return np.concatenate([transition_keys(self.polytope), last])

    def regularized_variables(self) -> Integers:
        net = self.network
        triples = np.arange(len(net.out_state)) + net.n_pairs
        return np.concatenate([triples, np.arange(net.n_moving_pairs, net.n_pairs)])

    def least_value(self, loss: Floats) -> float:
        triples = len(self.network.out_state)
        last_layer = np.pad(loss[triples:], (self.network.n_moving_pairs, 0))
        return self.polytope.least_value(last_layer, loss[:triples])

    def dual_slopes(self, cost: Floats, answer: Answer) -> Floats | None:
        return None if answer.slopes is None else vector("slopes", answer.slopes, len(cost))
