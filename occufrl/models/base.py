"""What the kinds of model share."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any

import numpy as np

from occufrl import _html
from occufrl._inputs import Booleans, frozen
from occufrl.models.layout import Layout
from occufrl.passes.forms import Network


class Model(ABC):
    """A layout, and transitions in some form."""

    layout: Layout

    @property
    def horizon(self) -> int:
        """The number of layers, H."""
        return self.layout.horizon

    @abstractmethod
    def _facts(self) -> dict[str, Any]:
        """What a notebook shows of it."""

    def _repr_html_(self) -> str:
        return _html.facts(type(self).__name__, self._facts())

    def _ending(self) -> str:
        """What ends an episode, in words."""
        return f"horizon {self.horizon}"


class TabularModel(Model):
    """A model that lists its transitions."""

    _folded: Network

    @property
    def n_states(self) -> int:
        """The number of states over all layers, goals included."""
        return self.layout.n_states

    @property
    def n_actions(self) -> int:
        """The number of actions, available or not."""
        return self.layout.n_actions

    @cached_property
    def reachable(self) -> Booleans:
        """Which pairs some policy visits.

        With a goal and no discount, only policies that end count. With average reward, only the
        pairs of the closed class do.
        """
        table = np.zeros(self.layout.shape, dtype=bool)
        table.put(self._folded.pairs, True)
        return frozen(table)
