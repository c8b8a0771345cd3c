"""The `occufrl` command."""

import sys

import typer

from occufrl.cli import compare, solve, validate
from occufrl.cli.compile import compile_kernels
from occufrl.errors import InputError, SolverError

app = typer.Typer(
    help="Online learning in tabular MDPs: certified FTRL over occupancy measures.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(solve.solve)
app.command()(validate.validate)
app.command()(compare.compare)
app.command("compile")(compile_kernels)


def main() -> None:
    """Bad input exits with 2, and a failed solve, a failed check or a lost scheduler with 1."""
    try:
        app(prog_name="occufrl")
    except (InputError, SolverError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(1 if isinstance(error, SolverError | ConnectionError) else 2)
