"""A simulated run: episodes in blocks, on the fast or the general path, and their measures."""

import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from occufrl import _inputs, _interrupts, passes
from occufrl._inputs import Floats, Seed, frozen
from occufrl.environments.environment import Environment
from occufrl.errors import InputError
from occufrl.jit.clock import working_time
from occufrl.learners.base import NO_CYCLES, Learner, State, nested, part_of
from occufrl.learners.batch import EpisodeBatch
from occufrl.learners.feedback import Walk
from occufrl.learners.rollout import roll_out
from occufrl.models.layered import MDP, require_any_mdp
from occufrl.polytopes.budgets import Budget, as_budgets, cost_tables
from occufrl.progress import progress_bar
from occufrl.simulation.delivery import Delay, Delivery, as_delay
from occufrl.simulation.draws import Draws
from occufrl.simulation.factored import FactoredWorld
from occufrl.simulation.fit import check_fit
from occufrl.simulation.playing import play_episodes
from occufrl.simulation.recorders import (
    Coverage,
    DynamicRegret,
    FeasibleRegret,
    Recorder,
    Regret,
    Series,
    Totals,
    Violation,
    padded,
    running_sums,
)
from occufrl.simulation.results import Curve, Run
from occufrl.simulation.rollout import DEFAULT_BLOCK, Blocks, Episodes
from occufrl.simulation.world import LayeredWorld, World


def run(
    learner: Learner,
    mdp: MDP,
    adversary: Any,
    *,
    episodes: int,
    seed: Seed = 0,
    progress: bool = False,
    constraints: Sequence[Budget] | None = None,
    delay: Delay = 0,
    block: int | None = None,
) -> Run:
    """Play the learner in the model. The learner keeps what it learns.

    `adversary` is an `Adversary`, a table of losses, a sequence of tables, a function of the
    episode, or an `Environment`, which draws each loss together with its next state.

    The run is scored by the budgets in `constraints`, by default the learner's own, and the learner
    is shown their costs along each path. It hears of episode t after episode t + `delay`, which is
    a number or a function of t.

    With average reward an episode is `block` steps, 100 by default, of a walk that never resets.
    """
    simulation = Simulation(
        learner,
        mdp,
        adversary,
        episodes=episodes,
        seed=seed,
        constraints=constraints,
        delay=delay,
        block=block,
    )
    with progress_bar(simulation.episodes, "episode", shown=progress) as advance:
        while not simulation.finished:
            advance(simulation.play_block())
    return simulation.result()


class Simulation:
    """A run in progress, which can be saved between blocks of episodes.

    `recorders` take further measures, beside those of a `Run`.
    """

    def __init__(
        self,
        learner: Learner,
        mdp: MDP,
        adversary: Any,
        *,
        episodes: int,
        seed: Seed,
        recorders: Sequence[Recorder] = (),
        constraints: Sequence[Budget] | None = None,
        delay: Delay = 0,
        block: int | None = None,
    ) -> None:
        check_fit(learner, mdp, adversary)
        self.learner, self.mdp = learner, mdp
        self.episodes, self.played = _inputs.count("episodes", episodes), 0
        self._world, layout = _world_of(mdp, learner, adversary, block), mdp.layout
        self._draws = Draws(self._world.loss_layout, adversary, self.episodes, seed)
        self._total_table = np.zeros(self._world.loss_layout.shape)
        self._expected_loss = self._total_loss = self._seconds = 0.0
        budgets = learner._budgets if constraints is None else as_budgets(constraints)
        self._regret_curve, self._coverage = Regret(), Coverage(mdp)
        self._series = [DynamicRegret(), *_under_budgets(mdp, budgets, constraints is None)]
        self._recorders = (self._regret_curve, self._coverage, *self._series, *recorders)
        self._watchers = [watch for one in self._recorders if (watch := one.watcher(learner))]
        delay = as_delay(delay)
        self.delayed = bool(delay)
        if self.delayed and layout.has_cycles:
            raise InputError(NO_CYCLES)
        if self.delayed:
            learner._require_delay()
        costs = cost_tables(layout, budgets) if budgets else None
        self._delivery = Delivery(layout, delay, costs, self.episodes) if delay or budgets else None
        # A rollout stops before the confidence set changes, so `Coverage` needs no single episodes.
        watched = any(watch != self._coverage.check for watch in self._watchers)
        simulator = (
            None if watched or self._delivery or self._draws.reacts else self._world.compiled
        )
        self.rollout = None if simulator is None else learner._rollout(mdp, simulator)

    @property
    def finished(self) -> bool:
        return self.played == self.episodes

    def play_block(self) -> int:
        """Play the next block of episodes, and return how many that was."""
        return play_blocks([self])

    def result(self) -> Run:
        """The measures of the episodes so far."""
        regrets, learner = frozen(self._regret_curve.values), self.learner
        table, expected = self._total_table.reshape(1, -1).copy(), np.array([self._expected_loss])
        now = Totals(self._world, table, expected, np.empty(0))
        figures: dict[str, Any] = {one.key: one.latest(now) for one in self._series}
        curves = {one.key: frozen(padded(one.values, len(regrets))) for one in self._series}
        return Run(
            self._regret_curve.latest(now),
            Curve(self._draws.marks[: len(regrets)], regrets),
            self.played,
            self._total_loss,
            self._seconds,
            learner.worst_residual,
            None if learner.confidence is None else self._coverage.covered,
            curves={"regret": regrets} | curves,
            **figures,
        )

    def get_state(self) -> State:
        state = {
            "played": self.played,
            "total_table": self._total_table.copy(),
            "sums": np.array([self._expected_loss, self._total_loss, self._seconds]),
        }
        for recorder in self._recorders:
            state |= recorder.get_state()
        if self._delivery is not None:
            state |= nested("pending", self._delivery.get_state())
        state |= nested("world", self._world.get_state())
        return state | nested("learner", self.learner.get_state())

    def set_state(self, state: State) -> None:
        self.learner.set_state(part_of("learner", state))
        self.played = int(state["played"])
        self._world.set_state(part_of("world", state))
        layout = self._world.loss_layout
        self._total_table = layout.as_table(state["total_table"], "the saved losses")
        self._expected_loss, self._total_loss, self._seconds = state["sums"].tolist()
        for recorder in self._recorders:
            recorder.set_state(state)
        if self._delivery is not None:
            self._delivery.set_state(part_of("pending", state), self.played)

    def _play(self, batch: EpisodeBatch, first: int, interrupted: list[bool]) -> int:
        """Play the batch at this place in the block on the general path. Say how far it got."""
        learner, draws, played = self.learner, self._draws, 0

        def react(policy: Floats) -> None:
            draws.react(self.played, first + played, policy)

        def counted() -> Iterator[Walk]:
            nonlocal played
            for walk in self._world.walks(batch, react if draws.reacts else None):
                played += 1
                yield walk

        play_episodes(learner, counted(), self._watchers, interrupted, self._delivery)
        self._world.score(batch, played)
        return played

    def _count(self, block: EpisodeBatch) -> None:
        """Add a block that has been played to the totals and the recorders."""
        size, tables = len(block.expected), block.tables.reshape(len(block.expected), -1)
        marks = self._draws.marks_within(self.played, size)
        expected = running_sums(self._expected_loss, block.expected)
        marked = passes.add_tables(self._total_table.ravel(), tables, marks)
        totals = Totals(self._world, marked, expected[marks], block.policies)
        for recorder in self._recorders:
            recorder.add(self.learner, tables, marks, totals)
        self._total_loss += float(block.losses.sum())
        self.played, self._expected_loss = self.played + size, float(expected[-1])


def play_blocks(simulations: Sequence[Simulation]) -> int:
    """Play the next block of each, and return its length.

    Several go side by side. They must be at the same episode of runs that differ only in their
    seeds and learners, and those must have compiled rollouts of one kind.
    """
    began = working_time()
    blocks, done = [one._draws.block(one.played) for one in simulations], [0] * len(simulations)
    size = len(blocks[0].expected)
    while min(done) < size:  # again only if a signal's handler has let the work go on
        with _interrupts.deferred() as interrupted:
            while (first := min(done)) < size and not interrupted:
                due = [k for k, reached in enumerate(done) if reached == first]
                parts = [(simulations[k], blocks[k].part(first)) for k in due]
                rolled = _rolled_out(parts, simulations[0].episodes - simulations[0].played - first)
                for place, (k, (one, part)) in enumerate(zip(due, parts, strict=True)):
                    if rolled is None:
                        done[k] += one._play(part, first, interrupted)
                    else:  # the general path takes one episode where a rollout has to stop
                        done[k] += rolled[place] or one._play(part.part(0, 1), first, interrupted)
    for one, block in zip(simulations, blocks, strict=True):
        one._count(block)
    seconds = (working_time() - began) / len(simulations)
    for one in simulations:
        one._seconds += seconds
    return size


def _world_of(mdp: Any, learner: Learner, adversary: Any, block: int | None) -> World:
    outcomes = adversary.outcomes if isinstance(adversary, Environment) else None
    if mdp.layout.average:
        return Blocks(mdp, learner, outcomes, DEFAULT_BLOCK if block is None else block)
    if block is not None:
        raise InputError(
            "block= needs a model with average=True; any other model ends its own episodes"
        )
    if mdp.layout.has_cycles:
        return Episodes(mdp, learner, outcomes)
    if mdp.layout.factored:
        return FactoredWorld(mdp, learner, coins=isinstance(adversary, Environment))
    return LayeredWorld(mdp, learner, outcomes)


def _rolled_out(parts: list[tuple[Simulation, EpisodeBatch]], left: int) -> list[int] | None:
    """How many episodes of each batch a compiled rollout has played, or None if none is used."""
    jobs = [(one.rollout, part) for one, part in parts if one.rollout is not None]
    for one, _ in parts if jobs else ():
        one._coverage.check(one.learner)
    return roll_out(jobs, left) if jobs else None


def _under_budgets(mdp: MDP, budgets: Sequence[Budget], own: bool) -> list[Series]:
    """A learner that does not know the kernel may have budgets of its `own` that none can meet."""
    if not budgets:
        return []
    require_any_mdp(mdp)
    violation = Violation(mdp, budgets)
    try:
        return [FeasibleRegret(mdp, budgets), violation]
    except InputError as error:
        if not own:
            raise
        warnings.warn(f"there is no feasible_regret, since {error}", stacklevel=4)
        return [violation]
