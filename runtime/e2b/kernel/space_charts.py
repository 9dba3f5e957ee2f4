"""The data of a matplotlib figure, in the form that the SDKs call a chart."""

from __future__ import annotations

import importlib
import re
from typing import Any

UNIT = re.compile(r"\s\((.*?)\)|\[(.*?)\]")


def kind_of(artist: object) -> str:
    return type(artist).__name__


def label_of(artist: Any, kind: str, index: int) -> str:
    """Matplotlib's own labels start with an underscore."""
    label: str = artist.get_label() or "_"
    return f"{kind} {index}" if label.startswith("_") else label


class Scale:
    """One axis, whose numbers may stand for dates or for names."""

    def __init__(self, axis: Any) -> None:
        self.axis = axis
        converter = axis.get_converter() if hasattr(axis, "get_converter") else axis.converter
        self.name: str = axis.get_scale()
        if "Date" in kind_of(converter):
            self.name = "datetime"
        elif "Category" in kind_of(converter):
            self.name = "categorical"
        self.ticks = [float(tick) for tick in axis.get_ticklocs()]
        self.tick_labels = list(axis.get_major_formatter().format_ticks(self.ticks))

    def name_at(self, place: float) -> str:
        """That of the nearest tick, unless the ticks only measure."""
        is_named = self.name == "categorical" or "Fixed" in kind_of(self.axis.get_major_locator())
        if not is_named or not self.ticks:
            return self.value_at(place) if self.name == "datetime" else f"{place:g}"
        nearest = min(range(len(self.ticks)), key=lambda index: abs(self.ticks[index] - place))
        return str(self.tick_labels[nearest])

    def value_at(self, place: float) -> Any:
        if self.name == "datetime":
            date = importlib.import_module("matplotlib.dates").num2date(place)
            return date.replace(tzinfo=None).isoformat()
        return self.name_at(place) if self.name == "categorical" else float(place)

    def describe(self, letter: str, with_ticks: bool) -> dict[str, Any]:
        label = self.axis.get_label_text() or None
        unit = UNIT.search(label or "")
        fields = {"label": label, "unit": unit and (unit[1] or unit[2])}
        if with_ticks:
            ticks = [self.value_at(tick) for tick in self.ticks]
            fields.update(scale=self.name, ticks=ticks, tick_labels=self.tick_labels)
        return {f"{letter}_{name}": value for name, value in fields.items()}


def series_of(label: str, points: Any, x: Scale, y: Scale) -> dict[str, Any]:
    return {"label": label, "points": [(x.value_at(a), y.value_at(b)) for a, b in points]}


def bars_of(containers: list[Any], names: Scale, is_upright: bool) -> list[dict[str, Any]]:
    bars = []
    for index, container in enumerate(containers):
        for bar, value in zip(container.patches, container.datavalues):  # noqa: B905
            middle = (
                bar.get_x() + bar.get_width() / 2
                if is_upright
                else bar.get_y() + bar.get_height() / 2
            )
            group = label_of(container, "Group", index)
            bars.append({"group": group, "label": names.name_at(middle), "value": value})
    return bars


def boxes_of(axes: Any, along: int, names: Scale) -> list[dict[str, Any]]:
    """`boxplot` leaves only lines: for each box two whiskers from its ends, two caps, a median and
    the outliers. `along` is the coordinate of the values."""
    lines = [line for line in axes.lines if len(line.get_xydata()) != 5 or is_markers(line)]
    boxes = []
    while lines:
        low, high, _, _, median = (line.get_xydata() for line in lines[:5])
        del lines[:5]
        place = low[0][1 - along]
        if {point[1 - along] for point in [*low, *high]} != {place} or len(median) != 2:
            return []
        markers = []
        while lines and is_markers(lines[0]):
            markers.append(lines.pop(0).get_xydata())
        least, most = low[1][along], high[1][along]
        values = [point[along] for points in markers for point in points]
        boxes.append(
            {
                "label": names.name_at(place),
                "min": least,
                "first_quartile": low[0][along],
                "median": median[0][along],
                "third_quartile": high[0][along],
                "max": most,
                "outliers": [value for value in values if not least <= value <= most],
            }
        )
    return boxes


def is_markers(line: Any) -> bool:
    return line.get_linestyle() in ("None", "none", "")


def find_boxes(axes: Any, x: Scale, y: Scale) -> list[dict[str, Any]]:
    for along, names in [(1, x), (0, y)]:
        try:
            if boxes := boxes_of(axes, along, names):
                return boxes
        except (ValueError, IndexError):
            pass
    return []


def chart_in(axes: Any) -> dict[str, Any]:
    chart: dict[str, Any] = {"type": "unknown", "title": axes.get_title() or None, "elements": []}
    x, y = Scale(axes.xaxis), Scale(axes.yaxis)
    wedges = [patch for patch in axes.patches if kind_of(patch) == "Wedge"]
    bars = [each for each in axes.containers if kind_of(each) == "BarContainer"]
    dots = [each for each in axes.collections if kind_of(each) == "PathCollection"]
    if wedges:
        slices = [
            {
                "label": each.get_label(),
                "angle": round(abs(float(each.theta2 - each.theta1)), 4),
                "radius": each.r,
            }
            for each in wedges
        ]
        return {**chart, "type": "pie", "elements": slices}
    if bars:
        is_upright = bars[0].orientation != "horizontal"
        x, y = (x, y) if is_upright else (y, x)
        chart.update(type="bar", elements=bars_of(bars, x, is_upright))
    elif boxes := find_boxes(axes, x, y):
        chart.update(type="box_and_whisker", elements=boxes)
    elif dots:
        series = [
            series_of(label_of(each, "Group", index), each.get_offsets(), x, y)
            for index, each in enumerate(dots)
        ]
        chart.update(type="scatter", elements=series)
    elif len(axes.lines) > 0:
        series = [
            series_of(label_of(each, "Line", index), each.get_xydata(), x, y)
            for index, each in enumerate(axes.lines)
        ]
        chart.update(type="line", elements=series)
    else:
        return chart
    with_ticks = chart["type"] in ("line", "scatter")
    return {**chart, **x.describe("x", with_ticks), **y.describe("y", with_ticks)}


def chart_of(figure: Any) -> dict[str, Any] | None:
    charts = [chart_in(axes) for axes in figure.axes if axes.get_label() != "<colorbar>"]
    if len(charts) < 2:
        return charts[0] if charts else None
    title = figure.texts[0].get_text() if figure.texts else None
    return {"type": "superchart", "title": title, "elements": charts}
