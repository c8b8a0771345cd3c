"""Figures at the size of a paper's column, in the user's own axes and style."""

from itertools import combinations

import matplotlib
import numpy as np
import pytest
from matplotlib.figure import Figure

import occufrl as oc

ENV = oc.load("riverswim", horizon=4)
NAMES = ["po", "po-bonus", "ucbvi", "psrl", "q-ucb", "pomd:transitions=unknown"]


@pytest.fixture(scope="module")
def results():
    return oc.compare(ENV, NAMES, adversary="corrupted", episodes=40, seeds=4)


@pytest.fixture(scope="module")
def tuned():
    return oc.compare(ENV, "po", episodes=240, seeds=2, tune=True)


def panel(ax):
    """The boxes of an Axes' words and legend."""
    parts = [ax.title, ax.xaxis.label, ax.yaxis.label, ax.get_legend()]
    return [part.get_window_extent() for part in parts if part is not None]


@pytest.mark.filterwarnings("ignore:.* at the edge")
@pytest.mark.parametrize(
    ("width", "panels", "layout"),
    [(3.25, 1, "tight"), (6.75, 2, "constrained"), (6.75, 2, "later")],
)
@pytest.mark.parametrize("kind", ["linear", "log", "seeds", "eta", "check"])
def test_nothing_is_clipped_or_overlaps(results, tuned, kind, width, panels, layout):
    figure = Figure((width, 2.6), layout=None if layout == "later" else layout)
    draw = {
        "linear": lambda ax: oc.plots.regret(results, ax=ax),
        "log": lambda ax: oc.plots.regret(results, ax=ax, log=True),
        "seeds": lambda ax: oc.plots.regret(results, ax=ax, seeds=True, quantiles=(0, 1)),
        "eta": lambda ax: oc.plots.regret_by_eta(tuned, ax=ax),
        "check": lambda ax: oc.plots.monte_carlo(oc.validate(ENV.mdp, episodes=999), ax=ax),
    }[kind]
    axes = [draw(ax) for ax in figure.subplots(1, panels, squeeze=False)[0]]
    if layout == "later":
        figure.tight_layout()
    figure.draw_without_rendering()
    boxes = [box for ax in axes for box in panel(ax)]
    assert all(figure.bbox.padded(1).contains(*p) for box in boxes for p in box.corners())
    assert not any(one.overlaps(other) for one, other in combinations(boxes, 2))
    for ax in axes:
        data = [line for line in ax.lines if line.get_marker() not in ("", "None")]
        for line in data:
            points = ax.transData.transform(line.get_xydata())
            assert not ax.get_legend().get_window_extent().count_contains(points)


def test_the_users_style_title_and_legend_are_theirs(results):
    colours = ["red", "green", "blue", "cyan", "magenta", "black"]
    style = {"axes.prop_cycle": matplotlib.cycler(color=colours), "lines.linewidth": 3}
    with matplotlib.rc_context(style):
        ax = Figure().subplots()
        ax.set_title("mine")
        ax.plot([1, 40], [0, 0], label="zero", color="grey")
        handles, labels = oc.plots.regret(results, ax=ax, bound=False).get_legend_handles_labels()
    assert labels == ["zero", *results.summary().index, "uniform play"]
    assert labels == [text.get_text() for text in ax.get_legend().get_texts()]
    assert [(one.get_color(), one.get_linewidth()) for one in handles[1:-1]] == [
        (colour, 3) for colour in colours
    ]
    assert ax.get_title() == "mine" and ax.spines["top"].get_visible()
    assert oc.plots.regret(results, ax=Figure().subplots(), legend=False).get_legend() is None


def test_quantiles_and_seeds_show_the_worst_run(results):
    final = results.runs["regret"][results.runs["learner"] == "po"].to_numpy()
    ax = oc.plots.regret(results, ax=Figure().subplots(), quantiles=(0.25, 1), seeds=True)
    assert [line.get_ydata()[-1] for line in ax.lines[1:5]] == final.tolist()
    x, y = ax.collections[0].get_paths()[0].vertices.T
    assert sorted(set(y[x == 40])) == pytest.approx(np.quantile(final, [0.25, 1]))
    with pytest.raises(oc.InputError, match="two rising numbers"):
        results.bands(quantiles=(10, 90))


@pytest.mark.filterwarnings("ignore:.* at the edge")
def test_a_tuned_result_draws_its_trials(tuned):
    outcome = tuned.experiment["tuning"]["settings"]["po"]
    trials = {
        (t["options"].get("eta", outcome["default_eta"]), t["regret"]) for t in outcome["trials"]
    }
    lines = oc.plots.regret_by_eta(tuned, ax=Figure().subplots()).lines
    drawn = [tuple(p) for line in lines if "trials" in line.get_label() for p in line.get_xydata()]
    assert len(drawn) >= 8 and set(drawn) <= trials


def test_every_point_of_a_discounted_check_shows():
    mdp = oc.load("riverswim", discount=0.95).mdp
    ax = oc.plots.monte_carlo(oc.validate(mdp, episodes=500), ax=Figure().subplots())
    points = ax.collections[0].get_offsets()
    assert points.max() > 5
    assert ax.bbox.padded(0.01).count_contains(ax.transData.transform(points)) == len(points)


def test_many_learners_stay_on_the_canvas():
    many = oc.compare(ENV, "po", eta=list(np.geomspace(0.01, 1, 30)), episodes=3, seeds=1)
    ax = oc.plots.regret(many, ax=oc.plots.paper_axes())
    ax.figure.draw_without_rendering()
    assert all(ax.figure.bbox.contains(*p) for p in ax.get_legend().get_window_extent().corners())


def test_the_latex_table_has_means_intervals_and_escaped_labels():
    def playing(mdp, seed):
        share = [0.2, 0.4][seed == oc.experiments.grid.learner_seed(1)]
        return oc.make_learner("hedge", mdp, eta=1e-12, initial_policy=[[1 - share, share]])

    named = {r"[a]_b & 5% $η$\x": playing}
    bandit = oc.LayeredMDP.bandit(2)
    table = oc.compare(bandit, named, adversary=[[0, 1]], episodes=10, seeds=2).to_latex()
    # The regrets are 2 and 4, and Student's t with one degree of freedom is 12.7.
    row = r"{[}a{]}\_b \& 5\% \$$\eta$\$\textbackslash{}x & 2 & $3 \pm 13$ & $4$ \\"
    assert table.splitlines()[3:] == [r"\midrule", row, r"\bottomrule", r"\end{tabular}"]
