"""experiment.json, which says what experiment a folder holds.

Version 1 has the stamp, and:
- `source`, `horizon` and `adversary`, for people; `episodes`, `seeds` and any `block`;
- the digests `model` and `losses`, and `constraints` if budgets score all the runs;
- `settings`, each with its `label`, its `family` (the label without η), its `learner` and
  `options` as text, and their `digest`;
- `identity`, the digest of `essentials`;
- once tuning has finished, `tuning`: its `seeds`, its `settings` by label, and their `digest`. Each
  has the values `chosen`, those at the `edges` of the range, and the `trials` with their `options`
  and mean `regret`. From 0.3.0 it has its `default_eta`, and a trial its `episodes` and `seeds`.
"""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from occufrl.errors import InputError
from occufrl.storage import archive
from occufrl.storage.fingerprint import fingerprint

FORMAT = archive.Format("experiment", version=1)
FILE = "experiment.json"

Manifest = dict[str, Any]

_FIELDS = {"identity", "source", "episodes", "model", "adversary", "losses", "seeds", "settings"}


class Task(NamedTuple):
    """A run: the place of its setting in the manifest, and its seed."""

    setting: int
    seed: int


def manifest_of(about: Manifest, seeds: list[int], settings: list[dict[str, Any]]) -> Manifest:
    """A whole manifest. `about` has the entries that come before `seeds`."""
    manifest = FORMAT.stamp() | about | {"seeds": seeds, "settings": settings}
    return manifest | {"identity": identity_of(manifest)}


def tasks_of(manifest: Manifest) -> list[Task]:
    """Seed by seed, so that a sweep that was cut short has something of every setting."""
    settings = range(len(manifest["settings"]))
    return [Task(setting, seed) for seed in manifest["seeds"] for setting in settings]


def identity_of(manifest: Manifest) -> str:
    """What makes two experiments the same. The seeds and the order of the settings do not."""
    return fingerprint(list(essentials(manifest).values()))


def essentials(manifest: Manifest) -> dict[str, Any]:
    """What the identity is made of, under the words that a refusal uses."""
    return {
        "model": manifest["model"],
        "number of episodes": manifest["episodes"],
        "losses": manifest["losses"],
        **({"constraints": manifest["constraints"]} if "constraints" in manifest else {}),
        **({"block": manifest["block"]} if "block" in manifest else {}),
        "learners or settings": sorted((s["label"], s["digest"]) for s in manifest["settings"]),
    }


def read_manifest(path: Path) -> Manifest:
    """The checked manifest of a folder."""
    file = path / FILE
    if not file.is_file():
        raise InputError(f"{path} holds no experiment: it has no {FILE}")
    with suppress(archive.Damaged, json.JSONDecodeError, UnicodeError, KeyError, TypeError):
        manifest: Manifest = json.loads(file.read_bytes())
        FORMAT.check(manifest, file)
        whole = set(manifest) >= _FIELDS and manifest["identity"] == identity_of(manifest)
        if whole and "tuning" in manifest:
            whole = manifest["tuning"]["digest"] == fingerprint(manifest["tuning"]["settings"])
        if whole:
            return manifest
    raise InputError(f"{file} is damaged or is not occufrl's; restore it or use another folder")


def with_tuning(manifest: Manifest, seeds: list[int], outcomes: list[Any]) -> Manifest:
    """The manifest with an outcome of tuning for each setting. Its identity stays."""
    labels = (setting["label"] for setting in manifest["settings"])
    by_label = dict(zip(labels, outcomes, strict=True))
    return manifest | {
        "tuning": {"seeds": seeds, "settings": by_label, "digest": fingerprint(by_label)}
    }


def write_manifest(path: Path, manifest: Manifest) -> None:
    """Write the manifest of a folder."""
    archive.write(path / FILE, (json.dumps(manifest, indent=2) + "\n").encode())
