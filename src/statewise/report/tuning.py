"""The figure of score against each parameter that a study tuned or a multirun varied."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from statewise.report.canvas import COLOURS, INK, MUTED, add_legend, label, log_ticks, panels
from statewise.report.figures import MAX_PANELS, Plot, Scale, colours
from statewise.report.naming import assignments, telling_keys, value_text
from statewise.report.sections import Section
from statewise.report.studies import Study

MIN_VALUES = 3
LOG_SPAN = 10
MAX_CATEGORIES = 12
MARKERS: dict[str, dict[str, Any]] = {
    "complete": {"marker": "o", "ms": 4, "mew": 0},
    "pruned": {"marker": "o", "ms": 3.5, "mew": 0.8, "mfc": "none"},
    "failed": {"marker": "x", "ms": 4.5, "mew": 1},
    "chosen": {"marker": "*", "ms": 10, "mew": 0.6, "mec": INK},
}


class Point(NamedTuple):
    value: Any
    score: float | None
    series: str
    interval: list[float] | None = None


class Panel(NamedTuple):
    variant: str
    key: str
    log: bool | None
    points: list[Point]


def parameters_plot(section: Section) -> Plot | None:
    runs = [run for _, run in section.named_runs]
    several = len({run.task["env.name"] for run in runs}) > 1
    scale = Scale.of(runs, "normalised score" if several else section.comparison["measure"])
    if section.study:
        found = _trial_panels(section.study)
        draw = partial(_trials, found[:MAX_PANELS], scale, colours(section))
        caption = (
            "Each mark is a trial, scored on the tuning seeds, which the verdict does not use. "
            "A pruned trial has its score when it was stopped; a failed one has the worst."
        )
    else:
        found = _setting_panels(section)
        draw = partial(_settings, found[:MAX_PANELS], scale)
        caption = "Each mark is a setting's IQM. Any bars are 95% intervals."
    if len(found) > MAX_PANELS:
        caption += f" Only the first {MAX_PANELS} of {len(found)} panels are drawn."
    title = f"{scale.measure.capitalize()} against each parameter"
    return Plot("parameters", title, caption, draw) if found else None


def _trial_panels(study: Study) -> list[Panel]:
    found = []
    for variant, search in study.searches.items():
        for key, span in search.space.items():
            points = [
                Point(
                    t.params[key], t.score, "chosen" if t.number == search.best_trial else t.state
                )
                for t in search.trials
                if key in t.params and (t.score is not None or t.state == "failed")
            ]
            found += [Panel(variant, key, span.log, points)] if points else []
    return found


def _setting_panels(section: Section) -> list[Panel]:
    variants = section.comparison["variants"]
    examples = {name: runs[0] for name, runs in section.groups.items() if variants[name]["scores"]}
    keys = telling_keys(list(examples.values()))
    found = []
    for key in keys:
        others = [other for other in keys if other != key]
        points = [
            Point(
                run.settings[key],
                variants[name]["iqm"],
                assignments(run.settings, others),
                variants[name]["interval"],
            )
            for name, run in examples.items()
            if _is_number(run.settings.get(key))
        ]
        if len({point.value for point in points}) >= MIN_VALUES:
            found.append(Panel("", key, None, sorted(points, key=lambda point: point.value)))
    return found


def _is_number(value: Any) -> bool:
    return type(value) in (int, float)


def _positions(axes: Axes, panel: Panel) -> np.ndarray:
    """Where the points lie along the x axis, which this sets up."""
    values = [point.value for point in panel.points]
    axes.set_xlabel(label(panel.key, 30))
    if all(map(_is_number, values)):
        wide = max(values) >= LOG_SPAN * min(values)
        if min(values) > 0 and (wide if panel.log is None else panel.log):
            axes.set_xscale("log")
        else:
            axes.locator_params(axis="x", nbins=5)
        axes.tick_params(axis="x", labelrotation=30)  # Learning rates make long labels.
        return np.array(values, float)
    texts = [value_text(value) for value in values]
    categories = sorted(set(texts))
    ticks = range(0, len(categories), -(-len(categories) // MAX_CATEGORIES))
    names = [label(categories[tick], 12) for tick in ticks]
    axes.set_xticks(ticks, names, rotation=0 if len(names) <= 3 else 90)
    axes.set_xlim(-0.5, len(categories) - 0.5)
    return np.array([categories.index(text) for text in texts])


def _finish(axes: Axes, scale: Scale) -> dict[str, Artist]:
    if axes.get_xscale() == "log":
        log_ticks(axes.xaxis)
    return scale.apply(axes, "y", scale.measure.capitalize())


def _trials(found: Sequence[Panel], scale: Scale, palette: Mapping[str, str]) -> Figure:
    figure, all_axes = panels(len(found), 2.2)
    entries: dict[str, Artist] = {}
    marks: dict[str, Artist] = {}
    for axes, panel in zip(all_axes, found, strict=True):
        positions = _positions(axes, panel)
        known = [point.score for point in panel.points if point.score is not None]
        worst = min(known, default=0)
        scores = scale([worst if point.score is None else point.score for point in panel.points])
        colour = palette.get(panel.variant, MUTED)
        for state, marker in MARKERS.items():
            if any(own := [point.series == state for point in panel.points]):
                axes.plot(positions[own], scores[own], color=colour, linestyle="", **marker)
                entries[state] = Line2D([], [], color=MUTED, linestyle="", **marker)
        axes.set_title(label(panel.variant, 90 // min(len(found), 3)))
        marks |= _finish(axes, scale)
    add_legend(figure, entries | marks)
    return figure


def _settings(found: Sequence[Panel], scale: Scale) -> Figure:
    figure, all_axes = panels(len(found), 2.3)
    series = list(dict.fromkeys(point.series for panel in found for point in panel.points))
    joined = len(series) <= len(COLOURS)
    entries: dict[str, Artist] = {}
    marks: dict[str, Artist] = {}
    for axes, panel in zip(all_axes, found, strict=True):
        positions = _positions(axes, panel)
        scores = scale([point.score for point in panel.points])
        ends = scale([point.interval or [np.nan] * 2 for point in panel.points])
        dots: dict[str, Any] = {"marker": "o", "ms": 4 if len(scores) <= 50 else 2, "mew": 0}
        if not joined:
            axes.plot(positions, scores, color=COLOURS[0], linestyle="", alpha=0.7, **dots)
        for name, colour in zip(series if joined else [], COLOURS, strict=False):
            if any(own := [point.series == name for point in panel.points]):
                axes.vlines(positions[own], *ends[own].T, color=colour, linewidth=1, alpha=0.5)
                [line] = axes.plot(positions[own], scores[own], color=colour, linewidth=1, **dots)
                entries |= {name: line} if name else {}
        marks |= _finish(axes, scale)
    if entries or marks:
        add_legend(figure, entries | marks)
    return figure
