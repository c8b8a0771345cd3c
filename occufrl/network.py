"""A released path to `occufrl.passes.forms`."""

from occufrl.passes.forms import Network, RowSets

__all__ = ["Network", "RowSets"]
