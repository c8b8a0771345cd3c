"""A policy by label: as a table, in a file, and back from a spreadsheet."""

import numpy as np
import pandas as pd
import pytest

import occufrl as oc
from source_examples import labelled_environment, written

pytestmark = pytest.mark.filterwarnings("error")
RIVER = oc.load("riverswim", states=3, discount=0.9)
HEADER = "state,action,probability\n"


def test_a_table_has_the_actions_that_are_played():
    polytope = oc.OccupancyPolytope(RIVER.mdp)
    rows = [[x, "right", 1.0] for x in range(3)]
    step = oc.solve(polytope, RIVER.losses, eta=500)
    assert 0 < step.policy[0, 0] < 1e-30
    for source in (polytope.minimize(RIVER.losses), step, (step.policy, RIVER.mdp)):
        assert oc.policy_table(source).values.tolist() == rows
    assert list(oc.policy_table(step.policy, RIVER)) == ["state", "action", "probability"]
    layered = oc.load("riverswim", states=3, horizon=2)
    table = oc.policy_table(layered.mdp.uniform_policy, layered.mdp)
    assert table[["layer", "state"]].drop_duplicates().values.tolist() == [[0, 0], [1, 0], [1, 1]]
    assert len(oc.policy_table(oc.make_learner("ftrl", layered.mdp, episodes=9))) == 12
    with pytest.raises(oc.InputError, match="a policy with its model"):
        oc.policy_table(step.policy)


@pytest.mark.parametrize(
    ("states", "actions"),
    [
        (["=A1", "007", "3/4", "'q", "été"], ["+1", "a,b"]),
        ([(0, 1), (0, "b"), 1.5, 2, None], [True, False]),
        ([0, 1, 0, 1, 0], ["1", "01"]),
    ],
)
def test_a_policy_comes_back_also_from_a_spreadsheet(tmp_path, states, actions):
    env, path = labelled_environment(states, actions), tmp_path / "policy.csv"
    step = oc.solve(oc.OccupancyPolytope(env.mdp), env.losses, eta=3)
    for value in (step, oc.policy_table(step)):
        oc.save(value, path)
        assert np.allclose(oc.load_policy(path, env.mdp), step.policy, rtol=1e-15, atol=0)
    assert '"=' not in path.read_text("utf-8")
    cells = pd.read_csv(path, dtype={"state": str, "action": str}, keep_default_na=False)
    for column in ("state", "action"):
        cells[column] = cells[column].str.replace(r"^'(?!')", "", regex=True)
    cells = cells.replace({"True": "TRUE", "False": "FALSE"}).round(3)[::-1]
    cells.to_csv(path, sep=";", decimal=",", index=False)
    cells.to_excel(tmp_path / "policy.xlsx", index=False)
    for file in (path, tmp_path / "policy.xlsx"):
        assert np.allclose(oc.load_policy(file, env), step.policy, atol=1e-3)


def test_a_table_without_layers_holds_in_each_and_a_missing_state_is_named(tmp_path):
    layered = oc.load("riverswim", states=3, horizon=3)
    path = written(tmp_path, "state,action\n0,left\n")
    assert oc.load_policy(path, layered)[::3].tolist() == [[1, 0]] * 3
    with pytest.warns(UserWarning, match="no row for state 1, state 2, which the policy can reach"):
        oc.load_policy(written(tmp_path, f"{HEADER}0,left,50%\n0,right,50%\n"), RIVER)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"{HEADER}0,left,0.5\n", "line 2: the probabilities of state 0 sum to 0.5"),
        (f"{HEADER}0,left,0.5\n0,left,0.5\n", "line 3: state 0, action 'left' has an earlier row"),
        (f"{HEADER}0,lefft,1\n", "did you mean 'left'"),
        (f"{HEADER}7,left,1\n", "no state '7'"),
        (f"{HEADER}0,left,-1\n0,right,2\n", "cannot be negative"),
        (f"layer,{HEADER}1,0,left,1\n", "the model has no layers"),
        ("state,probability\n0,1\n", "has no action"),
    ],
)
def test_a_wrong_policy_is_refused(tmp_path, text, message):
    with pytest.raises(oc.InputError, match=message):
        oc.load_policy(written(tmp_path, text), RIVER.mdp)
