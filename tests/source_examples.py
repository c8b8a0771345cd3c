"""Small sources, and a backward induction that shares no code with the package."""

import random
from collections import defaultdict

import numpy as np

import occufrl as oc

HEADER = "state,action,next_state,probability,reward"
# Action sets differ, "end" has no rows, and "high" is listed twice with different rewards.
ROWS = [
    ("low", "wait", "low", 0.75, 1.5),
    ("low", "wait", "high", 0.25, -2),
    ("low", "push", "high", 1, -1250.5),
    ("high", "wait", "high", 0.5, 12000),
    ("high", "wait", "high", 0.375, 7),
    ("high", "wait", "end", 0.125, 0.125),
]


def as_text(rows=ROWS, header=HEADER):
    return "".join(f"{line}\n" for line in [header, *(",".join(map(str, row)) for row in rows)])


def written(folder, text, name="model.csv"):
    (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return folder / name


def best_values(rows, horizon):
    values = defaultdict(float)
    for _ in range(horizon):
        worth = defaultdict(lambda: defaultdict(float))
        for state, action, following, probability, reward in rows:
            worth[state][action] += probability * (reward + values[following])
        values = defaultdict(float, {state: max(q.values()) for state, q in worth.items()})
    return values


def table_environment(horizon=3):
    import pandas as pd

    frame = pd.DataFrame(ROWS, columns=HEADER.split(","))
    return oc.load(frame, horizon=horizon, start={"low": 0.25, "high": 0.75})


def labelled_environment(states, actions):
    """Layers of 2, 2 and 1 states. One state cannot start, and one action is unavailable."""
    rng = np.random.default_rng(0)
    available = np.ones((5, 2), dtype=bool)
    available[[2, 4], [0, 1]] = False
    mdp = oc.LayeredMDP.from_layers(
        [rng.dirichlet([1, 1], (2, 2)), np.ones((2, 2, 1))],
        initial=[0, 1],
        available=available,
        state_labels=states,
        action_labels=actions,
    )
    return oc.Environment(mdp, rng.random((5, 2)) * available, name="été")


def assert_same_model(one, other):
    assert one.layout.layer_sizes == other.layout.layer_sizes
    assert tuple(one.layout.state_labels) == tuple(other.layout.state_labels)
    assert tuple(one.layout.action_labels) == tuple(other.layout.action_labels)
    assert np.array_equal(one.layout.initial, other.layout.initial)
    assert np.array_equal(one.layout.available, other.layout.available)
    assert one.layout.stationary == other.layout.stationary
    assert (one.kernel != other.kernel).nnz == 0


def assert_same(one, other):
    assert_same_model(one.mdp, other.mdp)
    assert np.array_equal(one.losses, other.losses)
    assert one.reward_map == other.reward_map


class Recorder(oc.Learner):
    """Plays one policy, and keeps the episodes."""

    def __init__(self, mdp, policy=None, **options):
        super().__init__(mdp, **options)
        self.episodes = []
        self._policy = mdp.layout.uniform_policy if policy is None else policy

    @property
    def policy(self):
        return self._policy

    def learn(self, episode):
        self.episodes.append(episode)


def rewards_met(env, episodes=300):
    recorder = Recorder(env.mdp)
    oc.run(recorder, env.mdp, env, episodes=episodes)
    return env.reward_map.reward([episode.losses for episode in recorder.episodes])


def logged_steps(rows, initial, *, steps, limit, seed):
    """A log of uniform play. Rows are (state, action, next state, probability, reward, ends)."""
    import pandas as pd

    outcomes = defaultdict(lambda: defaultdict(list))
    for row in rows:
        outcomes[row[0]][row[1]].append(row)
    draw, log, episode = random.Random(seed), [], 0
    while len(log) < steps:
        [state] = draw.choices(list(initial), initial.values())
        for step in range(limit):
            options = draw.choice(list(outcomes[state].values()))
            [(_, action, following, _, reward, ends)] = draw.choices(
                options, [o[3] for o in options]
            )
            cut = step == limit - 1 and not ends
            log.append((episode, step, state, action, following, reward, ends, cut))
            state = following
            if ends:
                break
        episode += 1
    names = "episode step state action next_state reward terminated truncated"
    return pd.DataFrame(log, columns=names.split())
