"""Formats that are not read: what each is, and how to get its model out."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from occufrl.errors import InputError

_AS_TABLE = "as a table with the columns state, action, next_state, probability and reward"
_CONTAINERS = {".xls", ".xlsb", ".ods", ".numbers", ".parquet", ".npy", ".pkl", ".gz", ".zip"}
PRISM_COMPANIONS = (".trew", ".srew", ".rewt", ".rews", ".rew", ".lab", ".sta")


class _Language(NamedTuple):
    suffixes: Sequence[str]
    telltale: str
    advice: str


_LANGUAGES = (
    _Language(
        (".pomdp",),
        r"\s*(values\s*:\s*(reward|cost)\b|T\s*:|observations\s*:)",
        "is in Cassandra's POMDP format, which occufrl does not read, since its learners see the "
        f"state. For the underlying MDP, export the T: and R: entries {_AS_TABLE}",
    ),
    _Language(
        (".prism", ".nm", ".pm", ".sm"),
        r"\s*(module\s+\w+\s*$|endmodule\b|(mdp|dtmc|ctmc)\s*(//.*)?$)",
        "is a PRISM program, which occufrl does not compile. Export its explicit files, as in "
        "prism PROGRAM -exportmodel model.all, and load model.tra",
    ),
    _Language(
        (".jani", ".drn", ".rddl", ".pddl", ".ppddl", ".pomdpx", ".spudd"),
        r"@type:|\s*\(define\s",
        "is in the language of a model checker or a planner, which occufrl does not read. "
        f"Export the model as PRISM's explicit .tra files, or {_AS_TABLE}",
    ),
    _Language(
        (".tntp",),
        r"\s*<(NUMBER OF (ZONES|NODES|LINKS)|END OF METADATA)>",
        "is a TNTP transportation network, which occufrl does not read. Put its links into a "
        "networkx graph, and load that with start=, goal= and weight=",
    ),
    _Language(
        (".gml", ".dot", ".gv", ".gexf", ".osm"),
        r"\s*((strict\s+)?(di)?graph\b[^,;\t]*[\[{]|p sp \d|\*[Vv]ertices\b)",
        "is a graph in a format that occufrl does not read. Read it with networkx or OSMnx, and "
        "load that graph, or save it as .graphml",
    ),
    _Language(
        (),
        r"\s*(numStates|numActions|mdptype)\s",
        "is not a table: it lists an MDP by keywords, such as numStates and transition. Write its "
        f"transitions {_AS_TABLE}",
    ),
    _Language(
        (),
        r"(?i)\s*<(\?xml|!doctype|html|graphml)",
        "is not a table but XML or a web page. If it is GraphML, end its name in .graphml; if it "
        "was downloaded, fetch the raw file",
    ),
    _Language(
        (),
        r'\s*\[?\s*\{\s*("|$)',
        "is not a table but JSON; end its name in .json, or in .jsonl if it has one record a line",
    ),
)


def refuse_known_suffix(path: Path) -> None:
    """Refuse a file that its suffix shows to be no model that can be read."""
    suffix = path.suffix.lower()
    if suffix in _CONTAINERS:
        raise InputError(
            f"cannot read {suffix} files such as {path}; save a table as .xlsx or 'CSV UTF-8' and "
            "arrays as .npz, or read it yourself and give oc.load the DataFrame or the arrays"
        )
    if suffix in PRISM_COMPANIONS:
        model = path.with_name(f"{path.name.partition('.')[0]}.tra")
        raise InputError(
            f"{path} is one of the explicit files of PRISM or Storm; load the transitions, such "
            f"as {model}, and the files beside them are read too"
        )
    for language in _LANGUAGES:
        if suffix in language.suffixes:
            raise InputError(f"{path} {language.advice}")


def refuse_known_language(path: Path, lines: Sequence[str]) -> None:
    """Refuse a text, in which no header was found, if its first lines show what it is."""
    for language in _LANGUAGES:
        if any(re.match(language.telltale, line[:200]) for line in lines):
            raise InputError(f"{path} {language.advice}")
