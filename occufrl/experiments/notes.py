"""What a table of regrets does not show, and what to try about it."""

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from occufrl.storage.manifest import Manifest

if TYPE_CHECKING:
    from pandas import DataFrame

NO_REGRET = 1e-9  # for each episode; anything less is rounding
_STILL, _SLOW, _LINEAR = 0.01, 0.2, 0.95
_FAR, _FEWEST_SEEDS = 8, 4  # in median deviations from the median


def about_learning(manifest: Manifest, runs: "DataFrame", summary: "DataFrame") -> Iterator[str]:
    """A note for each setting that has barely moved, and for each whose set missed the kernel."""
    for setting in manifest["settings"]:
        label, own = setting["label"], runs[runs["learner"] == setting["label"]]
        moved = own["moved"].mean() if "moved" in own else math.nan
        if moved < _SLOW and _has_not_learnt(summary.loc[label], moved, manifest["episodes"]):
            yield (
                f"{label} has barely moved: at most {moved:.1%} of its decisions differed from its "
                f"first policy's. {_to_move(manifest, setting)}"
            )
        if missed := int(own["covered"].eq(False).sum()):
            yield (
                f"{label}'s confidence set missed the true kernel in {missed} of {len(own)} runs, "
                f"where no guarantee holds. {_to_cover(setting['options'])}"
            )


def about_seeds(runs: "DataFrame") -> Iterator[str]:
    """A note for each setting whose worst seed is far from the others, which a mean hides."""
    for label, own in runs.groupby("learner", sort=False):
        regrets = own.set_index("seed")["regret"]
        median = regrets.median()
        far = max(2 * abs(median), _FAR * (regrets - median).abs().median(), 1.0)
        if len(regrets) >= _FEWEST_SEEDS and regrets.max() - median > far:
            yield (
                f"{label}'s seed {regrets.idxmax()} is far from the others: its regret is "
                f"{regrets.max():,.4g}, and the median of {len(regrets)} seeds is {median:,.4g}. "
                "Draw each seed with seeds=True (--show-seeds), and run more of them."
            )


def about_edges(manifest: Manifest) -> Iterator[str]:
    """A note for each tuned value that lies at the edge of the range searched."""
    for label, outcome in manifest.get("tuning", {}).get("settings", {}).items():
        for name, side in outcome["edges"].items():
            yield (
                f"{label}'s tuned {name}={outcome['chosen'][name]:g} is at the edge of the range "
                f"searched: it is the {side} tried. Give {name} values beyond it to see if they "
                "do better."
            )


def _has_not_learnt(row: Any, moved: float, episodes: int) -> bool:
    """A learner may start at the best policy, or need to change only a few decisions."""
    behind = row["regret"] > NO_REGRET * episodes
    return bool(behind and (moved < _STILL or row["exponent"] >= _LINEAR))


def _to_move(manifest: Manifest, setting: dict[str, Any]) -> str:
    if "tuning" in manifest or "eta" in setting["options"]:
        return "Try a larger eta, more episodes, or another learner."
    return "Try tune=True (--tune), a larger eta, more episodes, or another learner."


def _to_cover(options: dict[str, Any]) -> str:
    if options.get("width_scale", 1) != 1 or options.get("width"):
        return "Try the default widths, with width_scale=1."
    if options.get("support"):
        return "Check that support has every possible transition, or try a smaller delta."
    return "Try a smaller delta, or a larger width_scale."
