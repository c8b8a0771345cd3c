"""A comparison as a LaTeX table, which needs the package booktabs."""

import math
from collections.abc import Iterable

# Braces also keep a leading [ or * from being read as an argument of the line break before it.
_ESCAPES = str.maketrans(
    {sign: f"\\{sign}" for sign in "&%$#_{}"}
    | {sign: f"{{{sign}}}" for sign in "[]*"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "\n": " "}
    # pdfLaTeX has no Greek in text, and learners are often named after their settings.
    | {
        letter: f"$\\{name}$"
        for letter, name in zip(
            "αβγδεηθλπτφψ",
            "alpha beta gamma delta varepsilon eta theta lambda pi tau varphi psi".split(),  # noqa: SIM905
            strict=True,
        )
    }
)

#: A label, the number of seeds, the mean, half the width of its interval, and the worst seed.
Row = tuple[str, int, float, float, float]


def table(measure: str, confidence: float, rows: Iterable[Row]) -> str:
    """The `tabular` environment."""
    heading = rf"Learner & Seeds & {measure} ({100 * confidence:g}\% interval) & Worst seed \\"
    body = [r"\toprule", heading, r"\midrule", *map(_line, rows), r"\bottomrule"]
    return "\n".join([r"\begin{tabular}{lrrr}", *body, r"\end{tabular}", ""])


def _line(row: Row) -> str:
    """Figures are rounded to two digits of the interval, or to four of their own."""
    label, seeds, mean, half, worst = row
    if math.isnan(mean):
        return rf"{label.translate(_ESCAPES)} & {int(seeds)} & -- & -- \\"
    unit = max(half / 10 if half > 0 else 0.0, abs(mean) / 1000) or 1.0
    places = min(max(0, -math.floor(math.log10(unit))), 9)
    interval = "" if math.isnan(half) else rf" \pm {half:.{places}f}"
    figures = f"${mean:z.{places}f}{interval}$ & ${worst:z.{places}f}$"
    return rf"{label.translate(_ESCAPES)} & {int(seeds)} & {figures} \\"
