"""Models with cycles, each with its losses. The keywords say what ends an episode."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np

import occufrl as oc


def garnet(states=6, seed=0, **ending):
    rng = np.random.default_rng(seed)
    kernel = np.zeros((states, 3, states))
    for x, a in np.ndindex(states, 3):
        targets = [(x + 1) % states, *rng.integers(states, size=2)] if a else [x, x, x // 2]
        np.add.at(kernel[x, a], targets, rng.dirichlet(np.ones(3)))
    return oc.StationaryMDP(kernel, np.eye(states)[0], **ending), rng.random((states, 3))


def river(states, **ending):
    kernel, losses = np.zeros((states, 2, states)), np.ones((states, 2))
    for x in range(states):
        kernel[x, 0, max(x - 1, 0)] = 1
        np.add.at(kernel[x, 1], np.clip([x - 1, x, x + 1], 0, states - 1), [0.05, 0.6, 0.35])
    losses[0, 0], losses[-1, 1] = 0.995, 0
    return oc.StationaryMDP(kernel, np.eye(states)[0], **ending), losses


def grid(side, slip, **ending):
    """With probability `slip`, a move goes in any of the four directions."""
    states = side * side
    cells = np.stack(np.divmod(np.arange(states), side), axis=1)
    moves = (cells[:, None] + [[0, 1], [1, 0], [0, -1], [-1, 0]]).clip(0, side - 1) @ [side, 1]
    exact = np.eye(states)[moves]
    kernel = (1 - slip) * exact + slip * exact.mean(axis=1, keepdims=True)
    losses = np.random.default_rng(side).random((states, 4))
    return oc.StationaryMDP(kernel, np.eye(states)[0], **ending), losses


def hard_instances():
    """The module of the benchmarks' road networks and random steps."""
    path = Path(__file__).parents[1] / "benchmarks" / "cyclic_instances.py"
    return SimpleNamespace(**runpy.run_path(str(path)))
