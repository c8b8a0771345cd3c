"""A method turns a problem into answers, and a chain tries several methods in turn."""

from collections.abc import Callable, Iterator, Mapping
from typing import TypeVar

from occufrl.errors import SolverError
from occufrl.solving import Answer, Problem

Method = Callable[[Problem], Iterator[Answer]]
#: A problem, or a search that also holds what the methods of a chain hand on to each other.
Task = TypeVar("Task")


def in_turn(
    methods: Mapping[str, Callable[[Task], Iterator[Answer]]], task: Task
) -> Iterator[Answer]:
    """The answers of each method under its name, which becomes `Step.method`."""
    for name, method in methods.items():
        for answer in method(task):
            yield answer._replace(method=name)
    raise SolverError(f"none of its methods converged further ({', '.join(methods)})")
