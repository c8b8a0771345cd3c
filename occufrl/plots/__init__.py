"""Plots. Each draws on the Axes that it is given, or on a new one, and returns it."""

from occufrl.plots.curves import rate_families as rate_families
from occufrl.plots.curves import regret, regret_by_eta
from occufrl.plots.curves import varies_eta as varies_eta
from occufrl.plots.figures import format_of as format_of
from occufrl.plots.figures import paper_axes as paper_axes
from occufrl.plots.figures import save
from occufrl.plots.visits import monte_carlo, occupancy

__all__ = ["monte_carlo", "occupancy", "regret", "regret_by_eta", "save"]
