"""Logs whose episodes terminate, or are cut off, as a set for a known layout."""

import numpy as np
import pandas as pd
import pytest

import occufrl as oc
from source_examples import logged_steps

pytestmark = pytest.mark.filterwarnings("error")

NAMES = ["state", "action", "next_state", "probability", "reward", "terminated"]
BRIDGE = [
    ("bank", "cross", "far", 0.25, 0, False),
    ("bank", "cross", "bank", 0.75, 0, True),
    ("bank", "fish", "bank", 1, 0.5, False),
    ("far", "fish", "far", 1, 1, False),
]
ENV = oc.load(pd.DataFrame(BRIDGE, columns=NAMES), start="bank", horizon=4)
LOG = logged_steps(BRIDGE, {"bank": 1}, steps=6000, limit=4, seed=0)


def built(log, env=ENV, **options):
    return oc.ConfidenceSet.from_trajectories(env.mdp.layout, log, **options)


def crossing(confidence):
    """The estimated chance of reaching the far side."""
    return confidence.estimate.transitions[0].toarray()[0, 1]


def test_a_terminated_step_leads_to_the_end_and_a_truncated_one_does_not():
    confidence, crossed = built(LOG), LOG[LOG["action"] == "cross"]
    assert crossing(confidence) == pytest.approx(1 - crossed["terminated"].mean())
    assert confidence.covers(ENV.mdp)
    plan = confidence.polytope.minimize(ENV.losses, pessimistic=True)
    assert ENV.total_reward(ENV.mdp.occupancy(plan.policy)) == 2
    assert 1.9 < 4 - plan.value <= 2


@pytest.mark.parametrize(
    "names",
    [
        {"state": "s", "action": "a", "next_state": "sp", "reward": "r", "step": "t"},
        {"state": "observations", "terminated": "terminals", "truncated": "timeouts"},
        {"episode": "Episode ID", "next_state": "next_obs", "truncated": "TimeLimit.truncated"},
    ],
)
def test_the_usual_names_and_a_file(names, tmp_path):
    LOG.rename(columns=names).to_csv(tmp_path / "log.csv", sep=";", decimal=",")
    assert np.array_equal(built(tmp_path / "log.csv").widths, built(LOG).widths)


def test_without_next_states_the_time_limit_does_not_bias_the_counts():
    confidence = built(LOG.drop(columns="next_state"))
    crossed = LOG[(LOG["action"] == "cross") & (LOG["step"] < 3)]
    assert crossing(confidence) == pytest.approx(1 - crossed["terminated"].mean())


def test_a_last_row_may_give_only_the_last_state():
    ends = LOG[LOG["terminated"] | LOG["truncated"]]
    closing = ends.assign(state=ends["next_state"], step=ends["step"] + 1)
    closing = closing.drop(columns=["action", "reward"])
    log = pd.concat([LOG.assign(terminated=False, truncated=False), closing])
    assert np.array_equal(built(log.drop(columns="next_state")).widths, built(LOG).widths)


def test_done_is_told_apart_where_it_can_be_and_named_where_it_cannot():
    log = LOG.assign(done=LOG["terminated"] | LOG["truncated"])
    for column in ("terminated", "truncated"):
        assert crossing(built(log.drop(columns=column))) == pytest.approx(crossing(built(LOG)))
    with pytest.warns(UserWarning, match="does not tell an episode that terminated"):
        guessed = built(log.drop(columns=["terminated", "truncated"]))
    assert np.array_equal(guessed.widths, built(LOG).widths)


def test_what_a_log_leaves_open_is_named():
    with pytest.warns(UserWarning, match="terminated or was only cut off"):
        built(LOG.drop(columns=["terminated", "truncated"]))
    with pytest.warns(UserWarning, match="column 'fell' is not used"):
        built(LOG.assign(fell=True))
    endless = oc.load(pd.DataFrame(BRIDGE, columns=NAMES).iloc[:, :5], start="bank", horizon=4)
    with pytest.raises(oc.InputError, match="no state 'terminated' to lead to"):
        built(LOG.drop(columns="next_state"), endless)


def test_nothing_is_feared_after_the_end():
    rows = [("road", "exit", "road", 1, -1, True), ("road", "drive", "road", 1, -5, False)]
    log = logged_steps(rows, {"road": 1}, steps=4000, limit=9, seed=0)
    for ending in ({"horizon": 9}, {"discount": 0.9}):
        env = oc.load(pd.DataFrame(rows, columns=NAMES), start="road", **ending)
        plan = built(log, env).polytope.minimize(env.losses, pessimistic=True)
        assert -1.02 < env.total_reward(plan.occupancy) <= -1
