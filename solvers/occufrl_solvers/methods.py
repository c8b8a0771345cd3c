"""A method turns a problem into answers, and a chain tries several methods in turn."""

from collections.abc import Callable, Iterator, Mapping

from occufrl.errors import SolverError
from occufrl.solving import Answer, Problem

Method = Callable[[Problem], Iterator[Answer]]


def in_turn(methods: Mapping[str, Method], problem: Problem) -> Iterator[Answer]:
    """The answers of each method under its name, which becomes `Step.method`."""
    for name, method in methods.items():
        for answer in method(problem):
            yield answer._replace(method=name)
    raise SolverError(f"none of its methods converged further ({', '.join(methods)})")
