"""`opt-cmdp` and `dope`."""

import numpy as np
import pytest

import occufrl as oc

ENV = oc.load("random", horizon=2, states=2, actions=2)
MDP = ENV.mdp
# The first action loses nothing and costs 1, and the second is free.
COST = np.tile([1.0, 0.0], (MDP.n_states, 1))
BUDGET, LOSSES = oc.Budget(COST, 1.2), 1 - COST


@pytest.mark.parametrize("seed", range(3))
def test_dope_learns_and_stays_safe_where_opt_cmdp_does_not(seed):
    def run(name, **options):
        learner = oc.make_learner(name, MDP, episodes=300, constraints=[BUDGET], **options)
        return oc.run(learner, MDP, LOSSES, episodes=300, seed=seed)

    bold, safe = run("opt-cmdp"), run("dope", safe_policy=1)
    assert bold.violation > 10
    assert safe.violation == 0
    # The safe policy's regret is 1.2 an episode.
    early, late = np.diff(
        np.interp([0, 150, 300], safe.curve.episodes, safe.curves["feasible_regret"])
    )
    assert late < early < 150 * 1.2


def test_with_known_costs_it_spends_what_it_can_prove_safe_from_the_start():
    def late_regret(**options):
        learner = oc.make_learner("dope", MDP, safe_policy=1, constraints=[BUDGET], **options)
        run = oc.run(learner, MDP, LOSSES, episodes=30)
        assert run.violation == 0
        return run.curves["feasible_regret"][-1] - run.curves["feasible_regret"][-11]

    # The safe policy's regret is 1.2 an episode. A vacuous set adds 1 to the cost, leaving 0.2.
    assert late_regret() == pytest.approx(10 * 1.2)
    assert late_regret(known_costs=True) <= 10 * (1.2 - 0.2) + 1e-9


def test_only_the_costs_on_the_path_are_used():
    blind, told = (oc.make_learner("opt-cmdp", MDP, constraints=[one]) for one in (1.2, BUDGET))
    for learner in (blind, told):
        oc.run(learner, MDP, LOSSES, episodes=60, constraints=[BUDGET])
    assert np.array_equal(blind.policy, told.policy)


def test_a_saved_learner_continues(tmp_path):
    learner = oc.make_learner("dope", MDP, constraints=[BUDGET], safe_policy=LOSSES)
    oc.run(learner, MDP, LOSSES, episodes=40)
    oc.save_learner(learner, tmp_path / "dope.npz")
    assert np.array_equal(oc.load_learner(tmp_path / "dope.npz", MDP).policy, learner.policy)


@pytest.mark.parametrize("name", ["opt-cmdp", "dope"])
def test_the_contract(name):
    from occufrl.checks import check_learner

    check_learner(name, episodes=10)
    options = {"safe_policy": 1} if name == "dope" else {}
    check_learner(
        lambda mdp: oc.make_learner(name, mdp, constraints=[BUDGET], **options), MDP, episodes=10
    )


def test_what_is_missing_is_named():
    with pytest.raises(oc.InputError, match="safe_policy"):
        oc.make_learner("dope", MDP, constraints=[BUDGET])
    learner = oc.make_learner("opt-cmdp", MDP, constraints=[1.2])
    for costs, cause in [(None, "costs="), ([1, 2], "outside its range"), ([1], "row of 2")]:
        with pytest.raises(oc.InputError, match=cause):
            learner.update(oc.Episode([0, 1], [0, 0], [0, 0], costs=costs))
    learner.update(oc.Episode([0, 1], [0, 0], [0, 0], costs=[1, 0.5]))
    assert learner.rounds == 1
