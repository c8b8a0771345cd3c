"""The folder that keeps an experiment. docs/experiments.md describes its format."""

import os
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from occufrl.errors import InputError
from occufrl.learners.base import State
from occufrl.storage import archive, checkpoint_file, run_file
from occufrl.storage.fingerprint import fingerprint
from occufrl.storage.manifest import FILE, Manifest, Task, essentials, read_manifest, write_manifest

_OURS = ("runs", "checkpoints", "regret.csv", "summary.csv", "regret.png", "eta.png")
_OURS_UNDER_BUDGETS = ("feasible_regret.png", "violation.png")
_TRIALS = "tuning"
_UNFINISHED_WRITE = re.compile(r"\.[0-9a-f]{32}\.\w+")


class _Found(NamedTuple):
    content: bytes
    state: State


class Folder:
    """The runs and checkpoints of the experiment that a manifest describes."""

    def __init__(self, path: Path, manifest: Manifest) -> None:
        self.path, self.manifest = path, manifest
        #: Whether a file read so far was written by other versions of the software.
        self.other_software = False

    def check(self) -> None:
        """Refuse a folder that this experiment cannot use. Nothing is written."""
        path = self.path
        nearest = next(one for one in (path, *path.absolute().parents) if os.path.lexists(one))
        if not nearest.is_dir():
            raise InputError(f"cannot write to {path}: {nearest} is not a folder")
        if not os.access(nearest, os.W_OK | os.X_OK):
            raise InputError(f"cannot write to {path}: no permission to write in {nearest}")
        if not (path / FILE).exists():
            for name in (*_OURS, *_OURS_UNDER_BUDGETS):
                if (path / name).exists():
                    raise InputError(
                        f"{path} holds no saved experiment, but has a {name} that would be "
                        "overwritten; use another folder"
                    )
            return
        stored = read_manifest(path)
        ours, theirs = essentials(self.manifest), essentials(stored)
        # Other constraints change the settings too, so they are named first.
        for what in (k for k in ("constraints", *ours) if ours.get(k) != theirs.get(k)):
            labels = "; ".join(setting["label"] for setting in stored["settings"])
            raise InputError(
                f"{path} holds a different experiment, which differs in its {what} (it has "
                f"{stored['source']}, {stored['episodes']} episodes, adversary "
                f"{stored['adversary']}, and {labels}); use another folder"
            )
        for seed in sorted(set(stored["seeds"]) - set(self.manifest["seeds"]), reverse=True):
            tasks = (Task(setting, seed) for setting in range(len(stored["settings"])))
            if any(self._file(run_file.FORMAT, task).exists() for task in tasks):
                raise InputError(
                    f"{path} holds finished runs of seed {seed}, which its table would lose; "
                    "ask for that seed too, or use another folder"
                )

    @contextmanager
    def held(self) -> Iterator[None]:
        """Make the folder and keep other sweeps out. The lock goes with the process that has it."""
        from filelock import FileLock, Timeout

        file = self.path / ".lock"
        lock, stale = FileLock(file), f"delete {file}, which an earlier sweep left"
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire(blocking=False)
        except Timeout:
            raise InputError(
                f"another sweep is working in {self.path}; wait for it, or use another folder. "
                f"If none is running, {stale}"
            ) from None
        except OSError as error:
            advice = f"; if no sweep is running there, {stale}" if os.path.lexists(file) else ""
            raise InputError(f"cannot write to {self.path}: {error.strerror}{advice}") from None
        try:
            self.check()
            if (self.path / FILE).exists():
                # What is stored may know more, such as the choice with which its runs were played.
                self.manifest = read_manifest(self.path) | self.manifest
            write_manifest(self.path, self.manifest)
            for inner in (self.path / "runs", self.path / "checkpoints"):
                inner.mkdir(exist_ok=True)
                for file in inner.iterdir():
                    if _UNFINISHED_WRITE.fullmatch(file.name):
                        file.unlink()
            yield
        finally:
            lock.release()

    def amend(self, manifest: Manifest) -> None:
        """Store more about the same experiment."""
        self.manifest = manifest
        write_manifest(self.path, manifest)

    def for_trials(self, manifest: Manifest) -> "Folder":
        """The folder, inside this one, of a round of tuning."""
        name = fingerprint([manifest["identity"], manifest["seeds"]])[:8]
        return Folder(self.path / _TRIALS / name, manifest)

    def run(self, task: Task) -> State | None:
        """The record of a finished run."""
        found = self._read(run_file.FORMAT, task)
        return None if found is None else found.state

    def checkpoint(self, task: Task) -> bytes | None:
        """The checkpoint of an unfinished run."""
        found = self._read(checkpoint_file.FORMAT, task)
        return None if found is None else found.content

    def keep_checkpoint(self, task: Task, content: bytes) -> None:
        """Replace the run's checkpoint."""
        archive.write(self._file(checkpoint_file.FORMAT, task), content)

    def keep_run(self, task: Task, content: bytes) -> None:
        """Write a finished run, which then needs no checkpoint."""
        archive.write(self._file(run_file.FORMAT, task), content)
        self._file(checkpoint_file.FORMAT, task).unlink(missing_ok=True)

    def _label(self, task: Task) -> str:
        return str(self.manifest["settings"][task.setting]["label"])

    def _file(self, stored: archive.Format, task: Task) -> Path:
        label = self._label(task)
        name = f"{slug(label)}-{fingerprint(label)[:8]}-seed{task.seed}.npz"
        return self.path / f"{stored.kind}s" / name

    def _read(self, stored: archive.Format, task: Task) -> _Found | None:
        file = self._file(stored, task)
        if not file.exists():
            return None
        content = file.read_bytes()
        try:
            header, state = stored.unpack(content, file)
            owner = run_file.header_of(self.manifest["identity"], self._label(task), task.seed)
            if any(header.get(key) != value for key, value in owner.items()):
                raise archive.Damaged(f"{file} belongs to another run")
        except archive.Damaged as error:
            warnings.warn(f"{error}, so it is ignored", stacklevel=2)
            return None
        self.other_software |= header["software"] != archive.software()
        return _Found(content, state)


def slug(text: str) -> str:
    """The text as a part of a file name."""
    return re.sub(r"[^a-z0-9.]+", "-", text.lower())[:60].strip("-.") or "unnamed"
