"""The one episode loop, for simulated and for live episodes."""

from collections.abc import Callable, Iterable, Sequence

from occufrl import _interrupts
from occufrl._inputs import Floats
from occufrl.learners.base import Learner
from occufrl.learners.feedback import FEEDBACK, Walk
from occufrl.models.episode import Episode

#: Called with the learner and the walk, before the learner has heard of it.
Watcher = Callable[[Learner, Walk], None]
Deliver = Callable[[Learner, Episode], None]


def play_episodes(
    learner: Learner,
    walks: Iterable[Walk],
    watchers: Sequence[Watcher] = (),
    interrupted: Sequence[bool] = (),
    deliver: Deliver | None = None,
) -> None:
    """Show each walk to the watchers, and its feedback to the learner.

    `walks` must be lazy: it plays `learner.policy` as that stands when the walk is asked for.
    The loop stops at a whole episode once `interrupted` is filled. `deliver` takes the place of
    the learner's immediate update.
    """
    observe, layout = FEEDBACK[learner.feedback].observe, learner.layout
    for walk in walks:
        for watch in watchers:
            watch(learner, walk)
        if deliver is None:
            learner.update(observe(layout, *walk))
        else:
            deliver(learner, observe(layout, *walk))
        if interrupted:
            return


def play_to_the_end(
    learner: Learner, walks: Iterable[Walk], deliver: Deliver | None = None
) -> None:
    """`play_episodes`, where Ctrl-C waits for the end of an episode."""
    remaining, pressed = iter(walks), [True]
    while pressed:  # and the signal's handler has let the work go on
        with _interrupts.deferred() as pressed:
            play_episodes(learner, remaining, (), pressed, deliver)


def draw(cumulative: Floats, uniform: float) -> int:
    """The outcome that a uniform number picks, given the running sums of the probabilities."""
    return int(cumulative.searchsorted(uniform * cumulative[-1], side="right"))
