"""Lists the public names with their signatures. Run it to list those added since the release."""

import inspect
from importlib import import_module
from pathlib import Path

STORED = Path(__file__).parents[1] / "stored"
RELEASES = [STORED / "public-api.txt", STORED / "public-api-0.2.txt"]
ADDED = Path(__file__).parent / "added-api.txt"
MODULES = [
    "adversaries",
    "bridge",
    "environments",
    "estimators",
    "learners",
    "objectives",
    "offline",
    "plots",
    "polytopes",
    "solving",
    "validation",
]


def exported():
    """Each public object once, under the first module that exports it."""
    seen = set()
    for name in [
        "occufrl",
        *(f"occufrl.{module}" for module in MODULES),
        "occufrl_solvers.bregman",
    ]:
        module = import_module(name)
        for attribute in sorted(module.__all__):
            value = getattr(module, attribute)
            yield f"{name}.{attribute}", value if id(value) not in seen else None
            seen.add(id(value))


def signature(function):
    parameters = inspect.signature(function).parameters.values()
    return str(inspect.Signature([one.replace(annotation=one.empty) for one in parameters]))


def ours(value):
    return getattr(value, "__module__", "").startswith("occufrl")


def describe():
    for name, value in exported():
        if not (callable(value) and ours(value)) or (
            inspect.isclass(value) and issubclass(value, Exception)
        ):
            yield name
            continue
        yield name + signature(value)
        bases = [base for base in getattr(value, "__mro__", ()) if ours(base)]
        members = {
            member for base in bases for member in [*vars(base), *inspect.get_annotations(base)]
        }
        for member in sorted(member for member in members if not member.startswith("_")):
            method = getattr(value, member, None)
            yield f"{name}.{member}" + (
                signature(method) if inspect.isroutine(method) and callable(method) else ""
            )

    from typer.main import get_command

    from occufrl.cli import app
    from occufrl.learners import learner_names, learner_options

    for learner in sorted(learner_names()):
        yield from (
            f"learner {learner} {option}" for option in ["", *sorted(learner_options(learner))]
        )
    for name, command in sorted(get_command(app).commands.items()):
        yield from sorted(f"command {name} {'/'.join(one.opts)}" for one in command.params)


def lines():
    return [line.strip() for line in describe()]


def added():
    released = {line for path in RELEASES for line in path.read_text("utf-8").splitlines()}
    return [line for line in lines() if line not in released]


if __name__ == "__main__":
    ADDED.write_text("".join(f"{line}\n" for line in added()), encoding="utf-8")
