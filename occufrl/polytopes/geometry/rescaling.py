"""A step in other units, for states so rare that φ′(q) overflows a float."""

from typing import NamedTuple

import numpy as np

from occufrl._inputs import Floats
from occufrl.passes.forms import Network, log_paths, read_only_network
from occufrl.regularizers import Powers

_LOG_LARGE = 500.0


class Rescaled(NamedTuple):
    """The step in z = q(x,a)/s(x) and ṽ = v·u(x). Its policy, residual and gap are the same."""

    network: Network
    cost: Floats
    powers: Powers
    log_units: Floats  # ln s(x)
    log_scales: Floats  # ln u(x)

    def gains(self) -> Floats:
        """u(x)/u(x′) for each transition, which turns ṽ(x′) into the units of x."""
        net = self.network
        log_gains = self.log_scales[net.owner[net.sources()]] - self.log_scales[net.out_state]
        with np.errstate(over="ignore"):
            return np.exp(log_gains)

    def multipliers(self, own: Floats) -> Floats:
        """v = ṽ/u, which is infinite where it overflows."""
        with np.errstate(all="ignore"):
            return np.sign(own) * np.exp(np.log(np.abs(own)) - self.log_scales)


def rescaled(net: Network, cost: Floats, powers: Powers) -> Rescaled | None:
    """On Ω, u = s and P becomes P·s(x)/s(x′). None if s is never small enough to need that."""
    log_units = _likeliest_paths(net)
    if log_units.min() * powers.exponents.min() < _LOG_LARGE:
        return None
    origin, log_kernel = net.owner[net.sources()], np.log(net.out_probability)
    leaving = np.exp(log_kernel + log_units[origin] - log_units[net.out_state])
    entering = leaving[np.argsort(net.out_state, kind="stable")]
    network = net._replace(
        initial=np.ones(len(net.initial)), out_probability=leaving, in_probability=entering
    )
    return _in_units(read_only_network(*network), cost, powers, log_units, log_units)


def rescaled_values(net: Network, cost: Floats, powers: Powers) -> Rescaled | None:
    """Where the kernel is chosen it must stay as it is. Then 1/u is the steepest power of s."""
    log_units = _likeliest_paths(net)
    log_scales = -powers.exponents.min() * log_units
    return _in_units(net, cost, powers, log_units, log_scales) if log_scales.any() else None


def _likeliest_paths(net: Network) -> Floats:
    """ln s(x), the probability of the likeliest path to x."""
    return log_paths(net, np.log(net.out_probability), np.maximum)


def _in_units(
    net: Network, cost: Floats, powers: Powers, log_units: Floats, log_scales: Floats
) -> Rescaled:
    """The cost becomes u·cost, and a term c·q^p of qφ″ gets the coefficient c·u·s^p."""
    log_unit, log_scale = log_units[net.owner], log_scales[net.owner]
    coefficients = powers.coefficients * np.exp(log_scale + np.outer(powers.exponents, log_unit))
    entropic = coefficients[powers.exponents == 0].sum(axis=0)
    cost = np.exp(log_scale) * cost + entropic * log_unit
    return Rescaled(net, cost, Powers(powers.exponents, coefficients), log_units, log_scales)
