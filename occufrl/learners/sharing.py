"""Fixed share (Herbster and Warmuth, 1998) for occupancy measures."""

import math

import numpy as np

from occufrl import _inputs
from occufrl.errors import InputError
from occufrl.polytopes.geometry.points import Point
from occufrl.solving import Step, solve


class FixedShare:
    """q̃ = (1 − α)·q + α·q₀, where q₀ has the most entropy in the polytope.

    Mirror descent from q̃ can return to any policy within about ln(1/α)/η of loss.
    """

    def __init__(self, share: float, on: str) -> None:
        if not 0 < _inputs.number("share", share) < 1:
            raise InputError(f"share must be at least 0 and below 1, not {share:g}")
        self._kept, self._shared, self._on = math.log1p(-share), math.log(share), on
        self._centre: Step | None = None

    def __call__(self, step: Step) -> Step:
        """q̃, as the `previous` of the next step. It is mixed in logs, since q may underflow."""
        polytope, net = step.polytope, step.polytope._folded
        if self._centre is None or self._centre.polytope is not polytope:
            self._centre = solve(polytope, np.zeros(polytope.layout.shape), eta=1.0, on=self._on)
        ours, centre = step.point, self._centre.point
        kept = self._kept + ours.log_coordinates(net)
        shared = self._shared + centre.log_coordinates(net)
        log_q = np.logaddexp(kept, shared)
        log_mass = np.logaddexp(self._kept + ours.log_mass, self._shared + centre.log_mass)
        log_policy, log_rows = log_q - log_mass[net.owner], ours.log_transitions
        if self._on == "triples":
            pair = net.sources()
            flows = np.logaddexp(kept[pair] + log_rows, shared[pair] + centre.log_transitions)
            log_rows = flows - log_q[pair]
        point = Point(
            np.exp(log_policy), log_policy, log_mass, np.exp(log_q), ours.multipliers, log_rows
        )
        return Step(polytope, point, 0.0, None, 0.0, 0, "given", np.zeros(polytope.layout.horizon))
