"""The exact lab's figures."""

from __future__ import annotations

import warnings
from pathlib import Path
from textwrap import fill
from typing import TYPE_CHECKING

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from statewise.files import atomic

if TYPE_CHECKING:
    from statewise.exact.gradients import Quality
    from statewise.exact.improvement import Trace
    from statewise.exact.labels import LabelQuality
    from statewise.exact.sharing import Lessons

MAX_NAMED_STATES = 10
MARKERS = "osD^v"
ESTIMATOR_COLORS = {"discounted": "C0", "biased": "C3", "total": "C2", "average": "C2"}


def save(figure: Figure, title: str, path: Path) -> None:
    """Write in the format that the suffix names. The title may hold a user's text."""
    width = int(11 * figure.get_figwidth())
    figure.suptitle(fill(title, width, max_lines=3), parse_math=False, fontsize=11)
    with atomic(path, durable=False) as file, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(file, format=path.suffix[1:].lower(), dpi=110)


def improvement(trace: Trace) -> Figure:
    """Every live state's worth at each step, with each fall marked."""
    figure = Figure((8, 4.5), layout="constrained")
    axes = figure.subplots()
    first = trace.evaluations[0]
    worth = np.array([at.worth for at in trace.evaluations])
    states = np.flatnonzero(first.mdp.live)
    lines = axes.plot(worth[:, states], linewidth=1.2)
    for index, (state, line) in enumerate(zip(states, lines, strict=True)):
        if len(states) <= MAX_NAMED_STATES:
            line.set_label(f"state {state}")
        else:
            line.set(color=colormaps["viridis"](index / len(states)), alpha=0.7)
            line.set_label(f"state {state}" if index in (0, len(states) - 1) else "_")
    axes.plot([at.objective for at in trace.evaluations], "k--", label="objective")
    falls = [(k, worth[k, s]) for k, step in enumerate(trace.certificates, 1) for s in step.worse]
    if falls:
        axes.plot(*np.transpose(falls), "rv", markersize=5, label="fell")
    for count, k in enumerate(k for k, c in enumerate(trace.certificates) if not c.certified):
        axes.axvspan(k, k + 1, color="0.92", linewidth=0, label="_" if count else "not certified")
    axes.set(xlabel="step", ylabel="gain" if first.criterion.name == "average" else "value")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    return figure


def gradients(rows: list[Quality], lessons: Lessons | None) -> Figure:
    """Bias, angle and variance against gamma; and the ascents, if they were run."""
    figure = Figure((10, 7) if lessons else (12, 4), layout="constrained")
    bias, angle, variance, *rest = np.ravel(figure.subplots(*((2, 2) if lessons else (1, 3))))
    gammas = [row.gamma for row in rows if row.estimator == "biased" and row.gamma is not None]
    horizons = [1 / (1 - gamma) for gamma in gammas]
    for name in dict.fromkeys(row.estimator for row in rows):
        own = [row for row in rows if row.estimator == name]
        own *= len(gammas) // len(own)  # The undiscounted estimator is the same at every gamma.
        style = {"color": ESTIMATOR_COLORS[name], "marker": "o", "markersize": 4, "label": name}
        bias.plot(horizons, _relative(own, "bias"), **style)
        angle.plot(horizons, [row.angle for row in own], **style)
        variance.plot(horizons, [row.variance for row in own], **style)
    biased = [row for row in rows if row.estimator == "biased"]
    if np.isfinite(bounds := _relative(biased, "bound")).any():
        bias.plot(horizons, bounds, "k--", label="bound")
    if sizes := [size for size in _relative(biased, "bias") if size > 1e-12]:
        smallest = 10 ** np.floor(np.log10(min(sizes)))
        bias.set_yscale("symlog", linthresh=smallest)
        bias.set_ylim(-0.2 * smallest, 2 * max(sizes + [x for x in bounds if x < np.inf]))
    if all(row.variance > 0 for row in rows):
        variance.set_yscale("log")
    titles = (
        "Bias, over the gradient's norm",
        "Angle to the gradient (degrees)",
        "Variance of one episode",
    )
    for axes, title in zip((bias, angle, variance), titles, strict=True):
        axes.set(title=title, xscale="log", xlabel="gamma")
        axes.set_xticks(horizons, [f"{gamma:g}" for gamma in gammas])
        axes.set_xticks([], minor=True)
        axes.legend(fontsize=8)
    if lessons:
        _ascents(rest[0], lessons)
    return figure


def _relative(rows: list[Quality], field: str) -> list[float]:
    return [getattr(row, field) / row.norm if row.norm else np.nan for row in rows]


def _ascents(axes: Axes, lessons: Lessons) -> None:
    for name, objectives in lessons.ascents.items():
        color = ESTIMATOR_COLORS["biased" if "biased" in name else "discounted"]
        axes.plot(objectives, "-" if "shared" in name else "--", color=color, label=name)
    axes.axhline(lessons.invariance["shared"].best, color="0.4", linestyle=":")
    axes.axhline(lessons.worst_shared, color="0.4", linestyle=":", label="best and worst shared")
    axes.set_xscale("symlog", linthresh=1, linscale=0.3)
    axes.set(title="Discounted objective under ascent", xlabel="step", xlim=(0, None))
    axes.legend(fontsize=8)


def labels(quality: LabelQuality) -> Figure:
    """The share of right labels against value error, with a standard error over the critics."""
    figure = Figure((8, 4.5), layout="constrained")
    axes = figure.subplots()
    axes.set_xscale("symlog", linthresh=min(filter(None, quality.errors), default=1), linscale=0.5)
    for index, (name, shares) in enumerate(quality.shares.items()):
        mean, error = shares.mean(-1), shares.std(-1) / max(shares.shape[-1] - 1, 1) ** 0.5
        marker = MARKERS[index % len(MARKERS)]
        axes.errorbar(quality.errors, mean, error, marker=marker, markersize=4, label=name)
    if quality.guaranteed is not None:
        axes.plot(quality.errors, quality.guaranteed.mean(-1), "k--", label="td, by Corollary 3.4")
    axes.axhline(0.5, color="0.6", linestyle=":", label="a coin toss")
    axes.set_xticks(quality.errors, [f"{error:.3g}" for error in quality.errors])
    axes.set_xticks([], minor=True)
    axes.set(xlabel="largest value error", ylabel="share of right labels")
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    return figure
