"""Ctrl-C gives KeyboardInterrupt, and leaves a learner at a whole episode."""

import os
import signal
import subprocess
import sys
from contextlib import contextmanager

import numpy as np
import pytest

import occufrl as oc

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs signals between processes")
ENV = oc.load("riverswim")


@contextmanager
def interrupted_after(seconds):
    """Another process sends it, since a thread of ours would wait for compiled code to return."""
    code = f"import os, time; print(flush=True); time.sleep({seconds}); os.kill({os.getpid()}, 2)"
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    with subprocess.Popen([sys.executable, "-S", "-c", code], stdout=subprocess.PIPE) as sender:
        try:
            with pytest.raises(KeyboardInterrupt):
                sender.stdout.readline()
                yield
        finally:
            sender.kill()
            signal.signal(signal.SIGINT, before)


@pytest.mark.parametrize("name", ["ftrl", "ada-ftrl", "o-reps", "po"])
def test_an_interrupted_run_leaves_the_learner_of_a_shorter_one(name):
    for seconds in (0.02, 0.033, 0.047):
        learner, twin = (oc.make_learner(name, ENV.mdp) for _ in range(2))
        oc.run(oc.make_learner(name, ENV.mdp), ENV.mdp, ENV, episodes=2)
        with interrupted_after(seconds):
            oc.run(learner, ENV.mdp, ENV, episodes=10**9)
        if learner.rounds:
            oc.run(twin, ENV.mdp, ENV, episodes=learner.rounds)
        np.testing.assert_equal(learner.get_state(), twin.get_state())


def test_an_interrupt_ends_a_long_solve_within_its_compiled_call(monkeypatch):
    from occufrl_solvers.newton_krylov import masses

    env, calls = oc.load("riverswim", states=100, horizon=1000), []
    polytope, find = oc.OccupancyPolytope(env.mdp), masses.find_masses
    oc.solve(oc.OccupancyPolytope(ENV.mdp), ENV.losses, eta=1)
    # A target below 0 is never met, so only the interrupt can end this call.
    monkeypatch.setattr(
        masses,
        "find_masses",
        lambda *given: calls.append(1) or find(*given[:6], -1.0, 0.0, 10**9, given[-1]),
    )
    with interrupted_after(0.5):
        oc.solve(polytope, env.losses, eta=1000, regularizer="tsallis")
    assert len(calls) <= 1


def test_an_interrupt_ends_steps_on_pairs():
    box = oc.ConfidenceSet(ENV.mdp.layout, episodes=1000).polytope
    expected = oc.solve(box, ENV.losses, eta=300, regularizer="tsallis").policy
    for seconds in (0.02, 0.033, 0.047):
        with interrupted_after(seconds):
            while True:
                oc.solve(box, ENV.losses, eta=300, regularizer="tsallis")
    again = oc.solve(box, ENV.losses, eta=300, regularizer="tsallis").policy
    np.testing.assert_array_equal(again, expected)


def test_an_interrupt_is_no_system_error_whichever_kernel_it_meets():
    """Most of these calls' time is spent in a kernel that returns several arrays."""
    env = oc.load("riverswim", states=30, horizon=200)
    polytope = oc.OccupancyPolytope(env.mdp)
    for call in (
        lambda: polytope.minimize(env.losses),
        lambda: env.mdp.occupancy(env.mdp.layout.uniform_policy),
    ):
        call()
        for seconds in (0.02, 0.023, 0.029, 0.031):
            with interrupted_after(seconds):
                while True:
                    call()
