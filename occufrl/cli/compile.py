"""`occufrl compile`."""

import time
from typing import Annotated

import typer

from occufrl import _inputs


def compile_kernels(
    jobs: Annotated[
        int | None, typer.Option(help="Processes to use.  [default: one for each core]")
    ] = None,
) -> None:
    """Compile now what later use would, ahead of a class or a cluster job.

    The code is kept beside the package, or in the folder that NUMBA_CACHE_DIR names.
    """
    from occufrl.experiments.compiling_ahead import compile_ahead

    began = time.monotonic()
    folder = compile_ahead(None if jobs is None else _inputs.count("--jobs", jobs))
    print(f"Compiled in {time.monotonic() - began:.0f} s. The code is kept under {folder}.")
