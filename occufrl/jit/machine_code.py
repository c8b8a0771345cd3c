"""From LLVM's bitcode to machine code, on a second core while Numba goes on to the next function.

This needs llvmlite alone, so that the process on that core starts at once.
"""

import os
import pickle
import queue
import subprocess
import sys
import threading
from contextlib import suppress
from typing import Any, NamedTuple

import llvmlite.binding as llvm

from occufrl.jit.cache_files import locked, stamped, write_stamped

_IDLE_SECONDS = 5
# An empty package in place of `occufrl` spares the import of NumPy and SciPy.
_ASSISTANT = (
    "import sys, types; package = sys.modules['occufrl'] = types.ModuleType('occufrl'); "
    "package.__path__, sys.path[:] = sys.argv[1:2], sys.argv[2:]; "
    "from occufrl.jit.machine_code import assist; assist()"
)


class Unit(NamedTuple):
    """One function that is compiled alone, and that others call by its symbol."""

    symbol: str
    bitcode: bytes
    machine: dict[str, Any]  # the options of LLVM's target machine
    path: str | None  # where its machine code is kept

    def object_file(self) -> bytes:
        """Its machine code, which is made here unless another process has made it or is at it."""
        if self.path is None:
            return self._compile()
        with locked(f"{self.path}.lock"):
            if (code := stamped(self.path, self.symbol)) is None:
                code = self._compile()
                with suppress(OSError):
                    write_stamped(self.path, self.symbol, code)
        return code

    def _compile(self) -> bytes:
        machine = target_machine(self.machine)
        tuning = llvm.create_pipeline_tuning_options(speed_level=self.machine["opt"])
        tuning.loop_vectorization, tuning.slp_vectorization = True, False
        builder = llvm.create_pass_builder(machine, tuning)
        module = llvm.parse_bitcode(self.bitcode)
        passes = builder.getModulePassManager()
        passes.add_refprune_pass()
        passes.run(module, builder)
        return bytes(machine.emit_object(module))


def target_machine(options: dict[str, Any]) -> Any:
    return llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(**options)


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def can_start_helpers() -> bool:
    """Whether there is a second core, and a Python to start. A frozen program has none."""
    return cores() > 1 and bool(sys.executable) and not getattr(sys, "frozen", False)


class _Assistant:
    """A process that compiles units ahead of their use, and ends when none has come for a while.

    Nothing relies on it: whoever needs a unit that it has not begun compiles that unit.
    """

    def __init__(self) -> None:
        self._units: queue.SimpleQueue[Unit] = queue.SimpleQueue()
        self._feeder = threading.Thread()

    def offer(self, unit: Unit) -> None:
        if unit.path is not None and can_start_helpers():
            self._units.put(unit)
            if not self._feeder.is_alive():
                self._feeder = threading.Thread(target=self._feed, daemon=True)
                self._feeder.start()

    def _feed(self) -> None:
        package = os.path.dirname(os.path.dirname(__file__))
        command = [sys.executable, "-c", _ASSISTANT, package, *map(str, sys.path)]
        silent = subprocess.DEVNULL
        with (
            suppress(OSError, queue.Empty),
            subprocess.Popen(command, stdin=subprocess.PIPE, stdout=silent, stderr=silent) as child,
        ):
            assert child.stdin is not None
            while True:
                pickle.dump(self._units.get(timeout=_IDLE_SECONDS), child.stdin)
                child.stdin.flush()


assistant = _Assistant()


def assist() -> None:
    """The assistant's life, which ends with its input."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    llvm.initialize_native_asmparser()
    with suppress(EOFError):
        while True:
            pickle.load(sys.stdin.buffer).object_file()
