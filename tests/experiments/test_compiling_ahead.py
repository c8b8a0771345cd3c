"""`occufrl compile` uses each feature once, in processes of its own."""

import sys
from pathlib import Path

import pytest

from occufrl.cli import main
from occufrl.experiments import compiling_ahead
from occufrl.learners.registry import learner_names


def command(monkeypatch, *flags):
    monkeypatch.setattr(sys, "argv", ["occufrl", "compile", *flags])
    with pytest.raises(SystemExit) as ended:
        main()
    return ended.value.code


def test_the_command_runs_its_tasks_and_names_the_folder(tmp_path, monkeypatch, capsys):
    marks = [tmp_path / name for name in "ab"]
    monkeypatch.setattr(compiling_ahead, "_tasks", lambda: [mark.touch for mark in marks])
    assert command(monkeypatch, "--jobs", "1") == 0
    assert all(mark.exists() for mark in marks)
    assert Path(capsys.readouterr().out.partition("kept under ")[2].rstrip(".\n")).is_dir()
    assert command(monkeypatch, "--jobs", "0") == 2


def test_every_learner_has_a_task_and_every_step_is_solved(monkeypatch):
    monkeypatch.setattr("occufrl.jit.announcing._status.quiet", False)  # which a task sets
    tasks = compiling_ahead._tasks()
    learning = [task for task in tasks if task.func is compiling_ahead._learn]
    assert {task.args[0] for task in learning} == set(learner_names())
    for task in (*(one for one in tasks if one not in learning), learning[0]):
        compiling_ahead._quietly(task)
