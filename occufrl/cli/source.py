"""The arguments with which every command names its model."""

import functools
import inspect
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Annotated, Any

import typer

from occufrl.environments import Environment, load
from occufrl.errors import InputError
from occufrl.offline import estimate
from occufrl.solving import Budget

Limit = Annotated[
    list[str] | None,
    typer.Option(
        help="Keep an episode's expected total of a table's cost column within a limit, as in "
        "fuel=2.5. Repeatable.",
        metavar="COLUMN=LIMIT",
    ),
]


@dataclass(frozen=True)
class Request:
    """A source with its options. Each field is an argument of every command."""

    source: Annotated[
        str,
        typer.Argument(
            help="riverswim, deepsea, combination-lock, random, low-rank, feature-lock, "
            "a Gymnasium id such as FrozenLake-v1, "
            "or a file: a table (.csv, .tsv, .xlsx, .json), a graph (.json, .graphml), arrays "
            "(.npz, .mat), PRISM's or Storm's transitions (.tra) or a saved model (.npz).",
            metavar="SOURCE",
        ),
    ]
    horizon: Annotated[int | None, typer.Option(help="Steps in an episode.")] = None
    start: Annotated[
        str | None,
        typer.Option(
            help="The start state, or a file of start probabilities.", metavar="STATE|FILE"
        ),
    ] = None
    outcome: Annotated[str | None, typer.Option(help="Which idoutcome of a table to take.")] = None
    convention: Annotated[
        str | None,
        typer.Option(
            help="The axis order of arrays: mdptoolbox, pymdptoolbox, quantecon or rlberry."
        ),
    ] = None
    column: Annotated[
        list[str] | None,
        typer.Option(
            help="A table's column for state, action, next_state, probability, reward, cost, "
            "outcome or terminated, by name or by position from 0, as in reward=payoff. "
            "Repeatable.",
            metavar="ROLE=NAME",
        ),
    ] = None
    rewards: Annotated[
        str | None,
        typer.Option(
            help="A second file of rewards, by state, pair or transition.", metavar="FILE"
        ),
    ] = None
    discount: Annotated[
        float | None,
        typer.Option(help="Discount each later step by this factor. It needs no horizon."),
    ] = None
    goal: Annotated[
        list[str] | None,
        typer.Option(
            help="A state at which episodes end, or terminated for the source's own ends. It needs "
            "no horizon. Repeatable.",
            metavar="STATE",
        ),
    ] = None
    average: Annotated[
        bool,
        typer.Option(
            "--average",
            help="Count the reward per step of a walk that never ends. Where an episode would end, "
            "the walk restarts.",
        ),
    ] = False
    max_length: Annotated[
        float | None,
        typer.Option(help="Bound the expected number of steps to the goal.", metavar="STEPS"),
    ] = None
    weight: Annotated[
        str | None,
        typer.Option(help="The attribute that a graph's edges cost, or hops.", metavar="NAME"),
    ] = None
    minimize: Annotated[
        bool, typer.Option("--minimize", help="Read the source's rewards as costs.")
    ] = False
    log: Annotated[
        bool, typer.Option("--log", help="The source is a log of steps; estimate its model.")
    ] = False
    reward_range: Annotated[
        tuple[float, float] | None,
        typer.Option(help="With --log, the range of one step's reward.", metavar="LEAST MOST"),
    ] = None
    cost_range: Annotated[
        list[str] | None,
        typer.Option(
            help="With --log, the range of one step's cost, as in fuel=0,5. Repeatable.",
            metavar="COLUMN=LEAST,MOST",
        ),
    ] = None

    def open(self, costs: Iterable[str] = ()) -> Environment:
        """Load the model, and print each warning as one line. A refusal is the only message."""
        given = {name: value for name, value in vars(self).items() if value not in (None, [])}
        given = {name: value for name, value in given.items() if value is not False}
        source, read = given.pop("source"), estimate if given.pop("log", False) else load
        for name in given.keys() - inspect.signature(read).parameters.keys() - {"column"}:
            if not (self.log and name == "cost_range"):
                problem = "does not go with" if self.log else "needs"
                raise InputError(f"--{name.replace('_', '-')} {problem} --log")
        if "cost_range" in given:
            given["cost_ranges"] = _cost_ranges(given.pop("cost_range"))
        columns = _columns(given.pop("column", []))
        with printed_warnings():
            return read(source, **given, columns=columns or None, costs=list(costs) or None)


@contextmanager
def printed_warnings() -> Iterator[None]:
    """Each warning becomes one line, unless the block is refused."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        yield
    for warning in caught:
        print(f"Warning: {warning.message}", file=sys.stderr)


def with_source(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer the fields of a `Request` in place of the command's first parameter."""
    shared = inspect.signature(Request).parameters
    _, *own = inspect.signature(command).parameters.values()
    signature = inspect.Signature([*shared.values(), *own])

    @functools.wraps(command)
    def wrapped(*arguments: Any, **options: Any) -> None:
        given = signature.bind(*arguments, **options).arguments
        command(Request(**{name: given.pop(name) for name in shared if name in given}), **given)

    vars(wrapped)["__signature__"] = signature
    wrapped.__annotations__ = {name: one.annotation for name, one in signature.parameters.items()}
    return wrapped


def _columns(choices: list[str]) -> dict[str, str | None]:
    columns: dict[str, str | None] = {}
    for choice in choices:
        role, equals, column = (part.strip() for part in choice.partition("="))
        if not equals or role in columns:
            raise InputError(
                f"cannot use --column {choice}; give each role once, as in --column reward=payoff"
            )
        columns[role] = column or None
    return columns


def _cost_ranges(given: list[str]) -> dict[str, tuple[float, float]]:
    ranges = {}
    for text in given:
        column, _, ends = text.rpartition("=")
        try:
            least, most = map(float, ends.split(","))
        except ValueError:
            raise InputError(f"cannot use --cost-range {text}; write it as in fuel=0,5") from None
        ranges[column.strip()] = least, most
    return ranges


def read_limits(given: list[str] | None) -> dict[str, float]:
    """The limit of each cost column."""
    limits: dict[str, float] = {}
    for text in given or []:
        column, _, limit = (part.strip() for part in text.rpartition("="))
        problem = f"cannot use --limit {text}; give each column one number, as in --limit fuel=2.5"
        if not column or column in limits:
            raise InputError(problem)
        try:
            limits[column] = float(limit)
        except ValueError:
            raise InputError(problem) from None
    return limits


def budgets_of(env: Environment, limits: dict[str, float]) -> list[Budget]:
    """A budget for each limit, in their order."""
    for column in (column for column in limits if column not in env.costs):
        raise InputError(f"{env.name} has no cost column {column!r}; leave out --limit")
    return [Budget(env.costs[column], limit) for column, limit in limits.items()]


def ending_of(env: Environment) -> dict[str, Any]:
    """What ends an episode, by name."""
    mdp = env.mdp
    if not mdp.layout.has_cycles:
        return {"horizon": mdp.horizon}
    if mdp.layout.average:
        return {"horizon": None, "average": True}
    goal = [str(label) for label in mdp.goal]
    return {"horizon": None, "discount": mdp.discount, "goal": goal, "max_length": mdp.max_length}


def describe(env: Environment) -> str:
    mdp = env.mdp
    if mdp.layout.factored:
        size = f"{mdp.layout.n_states:,} states"
    else:
        size = f"{mdp._folded.n_pairs:,} reachable pairs"
    return f"{env.name}: {mdp._ending()}, {size}, {env.reward_map}"
