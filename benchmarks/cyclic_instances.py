"""Models with cycles, as (transitions, initial) and, where they have their own, losses."""

import numpy as np
from scipy import sparse, spatial
from scipy.sparse import csgraph

import occufrl as oc


def from_successors(targets, chances, initial=None):
    """(T, initial) from the successors and their probabilities, of shape (S, A, k)."""
    states, actions, k = targets.shape
    rows = np.repeat(np.arange(states * actions), k)
    entries = np.broadcast_to(chances, targets.shape).ravel(), (rows, targets.ravel())
    start = np.eye(1, states)[0] if initial is None else initial
    return sparse.csr_array(entries, (states * actions, states)), start


def garnet(states):
    """Four actions, each with five successors anywhere."""
    rng = np.random.default_rng(states)
    chances = rng.dirichlet(np.ones(5), (states, 4))
    return from_successors(rng.integers(states, size=chances.shape), chances)


def grid(states, chances=(0.8, 0.1, 0.0, 0.1)):
    """A square on which a move goes ahead, right, back and left with these probabilities."""
    side = round(states**0.5)
    cells = np.stack(np.divmod(np.arange(side * side), side), axis=1)
    moves = np.array([[0, 1], [1, 0], [0, -1], [-1, 0]])[np.add.outer(range(4), range(4)) % 4]
    targets = (cells[:, None, None] + moves).clip(0, side - 1) @ [side, 1]
    return from_successors(targets, chances)


def river(states):
    """RiverSwim, with its losses."""
    targets = (np.arange(states)[:, None, None] + [[-1, -1, -1], [-1, 0, 1]]).clip(0, states - 1)
    losses = np.ones((states, 2))
    losses[0, 0], losses[-1, 1] = 0.995, 0.0
    return *from_successors(targets, [0.05, 0.6, 0.35]), losses


def roads(nodes, seed=0, **bound):
    """(model, losses): a planar town with dead ends, one-way streets and parallel edges.

    Lengths span three orders of magnitude, and one street in twenty has the length 0.
    """
    rng = np.random.default_rng(seed)
    places = rng.random((nodes, 2))
    corners = spatial.Delaunay(places).simplices
    streets = np.unique(np.sort(corners[:, [0, 1, 1, 2, 2, 0]].reshape(-1, 2)), axis=0)
    distances = np.linalg.norm(places[streets[:, 0]] - places[streets[:, 1]], axis=1)
    tree = csgraph.minimum_spanning_tree(sparse.csr_matrix((distances, streets.T), (nodes, nodes)))
    more = streets[rng.random(len(streets)) < 0.15]
    streets = np.vstack([np.transpose(tree.nonzero()), more])
    lengths = 10 ** rng.uniform(-3, 0, len(streets)) * (rng.random(len(streets)) > 0.05)
    two_way = (np.arange(len(streets)) < nodes - 1) | (rng.random(len(streets)) < 0.6)
    edges = np.vstack([streets, streets[two_way, ::-1]])
    order = np.argsort(edges[:, 0], kind="stable")
    (tails, heads), lengths = edges[order].T, np.append(lengths, lengths[two_way])[order]
    actions = np.arange(len(tails)) - np.searchsorted(tails, tails)
    available, losses = (np.zeros((nodes, actions.max() + 1)) for _ in range(2))
    available[tails, actions], losses[tails, actions] = 1, lengths
    entries = np.ones(len(tails)), (tails * losses.shape[1] + actions, heads)
    start, goal = np.argsort(places.sum(axis=1))[[0, -1]].tolist()
    kernel = sparse.csr_array(entries, (losses.size, nodes))
    return oc.StationaryMDP(
        kernel, np.eye(1, nodes, start)[0], goal=goal, available=available, **bound
    ), losses


def random_step(seed):
    """(polytope, arguments of solve), for a small model with whatever makes a step hard.

    It may have cycles that cost nothing, dead ends, forbidden actions and budgets. A draw that is
    no valid problem, as when nothing reaches the goal, is drawn again.
    """
    rng = np.random.default_rng(seed)
    while True:
        states, actions, k = rng.integers(3, 31), rng.integers(2, 5), rng.integers(1, 4)
        targets = rng.integers(states, size=(states, actions, k))
        if rng.random() < 0.5:  # near moves only, which make long chains
            targets = (np.arange(states)[:, None, None] + targets % 5 - 2).clip(0, states - 1)
        if rng.random() < 0.3:
            dead_end = rng.integers(1, states)
            targets[dead_end] = dead_end
        chances = rng.dirichlet(np.full(k, rng.choice([0.3, 1, 5])), (states, actions))
        losses = rng.random((states, actions)) * (rng.random((states, actions)) > rng.random() / 2)
        discount = {"discount": rng.choice([0.9, 0.99, 0.999, 0.9999])}
        goal = {"goal": int(states - 1)}
        ending = [discount, discount, goal, goal, goal | discount, {"average": True}][
            rng.integers(6)
        ]
        try:
            mdp = oc.StationaryMDP(*from_successors(targets, chances), **ending)
            polytope, forbidden = oc.OccupancyPolytope(mdp), np.zeros(losses.shape)
            if rng.random() < 0.3:
                forbidden[rng.random(losses.shape) < 0.1] = np.inf
            costs = rng.random((rng.choice([0, 0, 1, 2]), states, actions))
            # The limits leave from 1% to 100% of room above a plan that is cheap for all the costs.
            cheapest = polytope.minimize(costs.sum(axis=0) + forbidden).occupancy
            if cheapest.sum() > (mdp.max_length or np.inf) / 2:
                continue
        except oc.InputError:
            continue
        limits = (costs * cheapest).sum(axis=(1, 2)) * (1 + 10 ** rng.uniform(-2, 0, len(costs)))
        return polytope, {
            "losses": losses + forbidden,
            "eta": 10 ** rng.uniform(-1, 3),
            "regularizer": str(rng.choice(["shannon", "tsallis", "log-barrier"])),
            "constraints": [oc.Budget(*one) for one in zip(costs, limits, strict=True)],
        }
