"""A new row of `FEEDBACK` is all that a new feedback model needs."""

import numpy as np
import pytest

import occufrl as oc
from occufrl.estimators import ImportanceWeighting
from occufrl.learners import learner_names, learner_options
from occufrl.learners.feedback import FEEDBACK, Feedback

ARMS, LOSSES = oc.LayeredMDP.bandit(2), np.array([[0.1, 0.9]])
NAMES = [name for name in learner_names() if "feedback" in learner_options(name)]
FULL_ONLY = ("hedge", "follow-the-leader")


def reversed_estimate(episode, history):
    return ImportanceWeighting(gamma=0.1)(
        oc.Episode([0], episode.actions, 1 - episode.losses), history
    )


def reversed_view(layout, states, actions, losses, table):
    return oc.Episode(states, actions, 1 - losses, 1 - table)


def played(name, feedback):
    learner = oc.make_learner(name, ARMS, episodes=200, feedback=feedback)
    oc.run(learner, ARMS, LOSSES, episodes=200)
    return learner


@pytest.mark.parametrize("part", ["estimator", "observe"])
@pytest.mark.parametrize("name", NAMES)
def test_every_recipe_uses_both_parts_of_a_new_row(name, part, monkeypatch):
    usual = "full" if name in FULL_ONLY else "bandit"
    own = {"estimator": reversed_estimate, "observe": reversed_view}[part]
    monkeypatch.setitem(FEEDBACK, "reversed", FEEDBACK[usual]._replace(**{part: own}))
    if name in FULL_ONLY and part == "estimator":
        with pytest.raises(oc.InputError, match="needs full information"):
            played(name, "reversed")
        return
    misled = played(name, "reversed")
    assert misled.policy[0, 1] > 0.8 and played(name, usual).policy[0, 0] > 0.8
    assert misled.regret_bound(200) is None


def test_gamma_reaches_a_row_whose_estimator_has_one_and_is_refused_by_another(monkeypatch):
    class Doubled(ImportanceWeighting):
        def __call__(self, episode, history):
            return 2 * super().__call__(episode, history)

    observe = FEEDBACK["bandit"].observe
    monkeypatch.setitem(FEEDBACK, "doubled", Feedback(observe, Doubled(baseline=0.5)))
    monkeypatch.setitem(FEEDBACK, "reversed", Feedback(observe, reversed_estimate))
    learner = oc.make_learner("ftrl", ARMS, feedback="doubled", gamma=0.5)
    learner.update(oc.Episode([0], [1], [0.9]))
    assert learner.history.estimate == pytest.approx(np.array([[1.0, 1.8]]))
    for name in ("ftrl", "po"):
        with pytest.raises(oc.InputError, match="gamma and baseline"):
            oc.make_learner(name, ARMS, feedback="reversed", gamma=0.5)
