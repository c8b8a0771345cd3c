"""Every notebook is stored with its pictures, and runs."""

from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

NOTEBOOKS = [
    pytest.param(path, marks=[pytest.mark.autodiff] * ("import torch" in path.read_text("utf-8")))
    for path in sorted((Path(__file__).parents[2] / "notebooks").glob("*.ipynb"))
]


def pictures(notebook):
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    errors = [output.text for output in outputs if output.get("name") == "stderr"]
    lines = (line.strip() for text in errors for line in text.splitlines())
    assert not [line for line in lines if line and not line.startswith("occufrl is compiling")]
    return sum("image/png" in output.get("data", {}) for output in outputs)


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_the_notebook_runs_and_draws_what_it_shows(path, tmp_path, monkeypatch):
    monkeypatch.delenv("MPLBACKEND", raising=False)
    notebook = nbformat.read(path, as_version=4)
    stored = pictures(notebook)
    NotebookClient(notebook, timeout=240, resources={"metadata": {"path": tmp_path}}).execute()
    assert pictures(notebook) == stored > 0
