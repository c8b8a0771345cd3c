"""The checkpoint of an unfinished run.

Version 1 is an archive with the header of a run. Its data are the simulation's `get_state`:
- `played`, the episodes so far, and `total_table`, the sum of their losses;
- `sums`: the expected loss, the loss met, and the seconds;
- the recorders' states: the curves `regrets` and `uniform`, `covered`, and `moved`;
- the curves `dynamic_regret`, `feasible_regret` and `violation`, with `dynamic_regret_sum` and
  `violation_sum`; a measure whose sum is missing is NaN;
- `pending.*`, the delayed episodes field by field, and when each is `due`;
- `world.*`, what one episode leaves to the next in a walk that never resets;
- `learner.*`, the learner's `get_state`.

A recorder that the file does not know starts afresh, so a new one needs no new version.
"""

from collections.abc import Iterable

from occufrl.simulation import Simulation
from occufrl.simulation.recorders import Recorder
from occufrl.storage import archive

FORMAT = archive.Format("checkpoint", version=1)


def pack(header: archive.Header, simulation: Simulation) -> bytes:
    """The file for a simulation that stands between two blocks."""
    return FORMAT.pack(header, simulation.get_state())


def restore(simulation: Simulation, content: bytes, recorders: Iterable[Recorder]) -> None:
    """Bring a fresh simulation with these recorders to where the file's stood."""
    fresh = {key: value for one in recorders for key, value in one.get_state().items()}
    simulation.set_state(fresh | FORMAT.unpack(content, "the checkpoint")[1])
