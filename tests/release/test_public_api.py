"""A program written against a release keeps working."""

import ast
import inspect
import re
from importlib import import_module

import pytest

from occufrl.learners.registry import _ENTRIES
from public_api import ADDED, RELEASES, STORED, added, exported, lines, ours


def parameters(signature):
    """Each parameter's position, or None for a keyword, and its default, or None if it has none."""
    source = re.sub(r"<[^<>]*>|\w+\([^()]*(\([^()]*\)[^()]*)*\)", lambda m: repr(m[0]), signature)
    given = ast.parse(f"def f{source}: ...").body[0].args
    defaults = [None] * (len(given.args) - len(given.defaults)) + given.defaults
    found = [
        *zip(given.args, range(len(given.args)), defaults, strict=True),
        *((one, None, d) for one, d in zip(given.kwonlyargs, given.kw_defaults, strict=True)),
        *((one, None, ast.Constant(...)) for one in (given.vararg, given.kwarg) if one),
    ]
    return {one.arg: (place, default and ast.unparse(default)) for one, place, default in found}


def extends(old, new):
    """Whether every call that fitted the old signature means the same under the new one."""
    old, new = parameters(old), parameters(new)
    kept = all(
        name in new and place in (None, new[name][0]) and default in (None, new[name][1])
        for name, (place, default) in old.items()
    )
    return kept and all(
        default is not None for name, (_, default) in new.items() if name not in old
    )


def by_name(listed):
    return {name: "".join(rest) for name, *rest in (line.partition("(") for line in listed)}


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.stem)
def test_every_released_name_signature_option_and_flag_still_works(release):
    now, released = by_name(lines()), by_name(release.read_text("utf-8").splitlines())
    assert [name for name in released if name not in now] == []
    changed = {name: old for name, old in released.items() if old and old != now[name]}
    assert [name for name, old in changed.items() if not extends(old, now[name])] == []


@pytest.mark.parametrize(
    ("new", "fits"),
    [
        ("(a, b=1, *, c=Shannon(), d=None)", True),
        ("(a=0, b=1, c=Shannon())", True),
        ("(a, b=2, *, c=Shannon())", False),
        ("(a, b=1, *, c=Tsallis(alpha=0.5))", False),
        ("(a, *, b=1, c=Shannon())", False),
        ("(a, b=1, *, c=Shannon(), d)", False),
        ("(a, b=1)", False),
    ],
)
def test_a_signature_may_only_be_extended(new, fits):
    assert extends("(a, b=1, *, c=Shannon())", new) == fits


def test_additions_are_listed():
    """Each is for good. To add one, run tests/release/public_api.py."""
    assert added() == ADDED.read_text("utf-8").splitlines()


@pytest.mark.parametrize("name", ["import-paths.txt", "import-paths-0.2.txt"])
def test_released_import_paths_work(name):
    for line in (STORED / name).read_text("utf-8").splitlines():
        path, *names = line.split()
        # A module that offered no public name was internal, and is free to move.
        assert [name for name in names if not hasattr(import_module(path), name)] == [], path


def test_the_reference_names_everything_public():
    words = set(re.findall(r"\w+", (STORED.parents[1] / "docs/api.md").read_text("utf-8")))
    assert [name for name, _ in exported() if name.rpartition(".")[2] not in words] == []


def test_everything_public_has_a_docstring():
    defined = {name: v for name, v in exported() if inspect.isfunction(v) or inspect.isclass(v)}
    for name, kind in list(defined.items()):
        for base in (base for base in getattr(kind, "__mro__", ()) if ours(base)):
            defined |= {
                f"{name}.{member}": getattr(kind, member)
                for member, value in vars(base).items()
                if member[0] != "_" and hasattr(value, "__get__") and member not in fields(base)
            }
    defined |= {name: getattr(one.recipe, "func", one.recipe) for name, one in _ENTRIES.items()}
    assert [name for name, value in defined.items() if not documented(name, value, defined)] == []


def fields(kind):
    return getattr(kind, "_fields", ())


def documented(name, value, defined):
    """A member may rely on the one that it overrides. A class's generated text does not count."""
    owner, _, member = name.rpartition(".")
    inherited = [vars(base).get(member) for base in getattr(defined.get(owner), "__mro__", ())]
    texts = [one.__doc__ for one in (value, *inherited) if one is not None]
    return any(text and not text.startswith(f"{member}(") for text in texts)
