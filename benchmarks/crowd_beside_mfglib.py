"""A crowd game as one step, beside MFGLib's mirror descent. `make bench-peers`.

MFGLib builds the game, and its own scorer judges both policies.
"""

import time

import numpy as np
import torch
from mfglib.alg import OnlineMirrorDescent
from mfglib.env import Environment
from mfglib.scoring import exploitability_score

import occufrl as oc
from timing import duration, median_seconds, print_header, print_row

GAMES = {"the default": {}, "30 places, T = 20": {"n": 30, "bar_loc": 15, "T": 20}}
STEP_SIZES, ITERATIONS = (0.01, 0.03, 0.1, 0.3, 1.0), 600


def as_one_step(game: Environment) -> torch.Tensor:
    """The equilibrium's policy. Where each place holds a mass of 1, −ln of the crowd is 0."""
    (places,), (actions,), layers = game.S, game.A, game.T + 1
    even = torch.full((places, actions), 1 / actions)
    kernel = game.prob(0, even).permute(1, 2, 0).numpy()
    mdp = oc.LayeredMDP.from_stationary(kernel, horizon=layers, initial=game.mu0.numpy())
    losses = -np.tile(game.reward(0, even).numpy(), (layers, 1))
    crowding = oc.OnStates(oc.Shannon())
    step = oc.solve(oc.OccupancyPolytope(mdp), losses, eta=1, regularizer=crowding)
    return torch.tensor(step.policy.reshape(layers, places, actions))


def by_mirror_descent(game: Environment, step_size: float) -> tuple[float, float]:
    """The least exploitability at every tenth iterate, and the time without the scoring."""
    method, uniform = OnlineMirrorDescent(step_size), torch.ones(game.T + 1, *game.S, *game.A)
    state, policies = method.init_state(game, uniform / game.n_actions), []
    began = time.perf_counter()
    for _ in range(ITERATIONS):
        state = method.step_next_state(state, None, None)
        policies.append(state.pi)
    seconds = time.perf_counter() - began
    return min(exploitability_score(game, policies[9::10])), seconds


def main() -> None:
    torch.set_default_dtype(torch.float64)
    columns = "Beach bar", "Exploitability, occufrl", "Time", "Exploitability, MFGLib", "Time"
    print_header("A crowd game", *columns)
    for name, options in GAMES.items():
        game = Environment.beach_bar(**options)
        ours = exploitability_score(game, as_one_step(game))
        seconds = median_seconds(lambda game=game: as_one_step(game))
        theirs, their_seconds = min(by_mirror_descent(game, size) for size in STEP_SIZES)
        print_row(
            [name, f"{ours:.0e}", duration(seconds), f"{theirs:.0e}", duration(their_seconds)]
        )


if __name__ == "__main__":
    main()
