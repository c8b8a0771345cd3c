"""Where episodes start."""

import os
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from occufrl import _inputs
from occufrl._inputs import ROW_SUM_TOLERANCE, Floats
from occufrl.environments.labels import Finder, read_labels
from occufrl.environments.tables.cells import read_cells
from occufrl.environments.tables.columns import Columns
from occufrl.environments.tables.sheets import sheet_of
from occufrl.errors import InputError

_COLUMNS = Columns(roles=("state", "probability"))


def read_start(start: Any, labels: Sequence[Hashable], name: str) -> Floats:
    """The start distribution from a label, a file of probabilities or a mapping.

    Where the states are just numbered, it may also be a vector.
    """
    states = Finder(labels)
    initial = np.zeros(len(labels))
    if start is None:
        if len(labels) > 1:
            raise InputError(
                f"{name} does not say where an episode starts; give --start (start= in Python) "
                f"a file of start probabilities or one of the states {states.choices()}"
            )
        return np.ones(1)
    if not isinstance(start, os.PathLike) and (position := states.find(start)) is not None:
        initial[position] = 1.0
        return initial

    def unknown(label: object, alternative: str = "") -> str:
        return (
            f"unknown start {label!r}: it is not a state in which {name} can start{alternative}; "
            f"the states are {states.choices(label)}"
        )

    origin = ""
    if isinstance(start, str | os.PathLike) and os.path.exists(start):
        raw, origin = read_cells(start, _COLUMNS), f" in {start}"
        sheet = sheet_of(raw, _COLUMNS.candidates(raw.where, raw.header), _COLUMNS.roles)
        named, [codes] = read_labels(sheet, "state")
        [probabilities] = sheet.numbers("probability")
        sheet.refuse_negative(probabilities)
        for row, (code, probability) in enumerate(zip(codes, probabilities, strict=True)):
            if (position := states.find(named[code])) is None:
                sheet.refuse(row, unknown(named[code]))
            initial[position] += probability
    elif hasattr(start, "items"):
        for label, probability in start.items():
            if (position := states.find(label)) is None:
                raise InputError(unknown(label))
            what = f"the start probability of {label!r}"
            initial[position] += _inputs.nonnegative(what, probability)
    elif isinstance(start, list | np.ndarray):
        if list(labels) != list(range(len(labels))):
            raise InputError("give start as a label, a file, or a mapping {label: probability}")
        initial = _inputs.floats("start", start)
        if initial.shape != (len(labels),):
            raise InputError(
                f"start must have one probability for each of the {len(labels)} states, "
                f"not the shape {initial.shape}"
            )
    else:
        shown = os.fspath(start) if isinstance(start, os.PathLike) else start
        raise InputError(unknown(shown, ", and no file has that name"))
    if abs(initial.sum() - 1) > ROW_SUM_TOLERANCE:
        raise InputError(
            f"the start probabilities{origin} sum to {initial.sum():.9g}; they must sum to 1"
        )
    return initial
