"""The experiments' plots. Measurements are solid, and projections are dashed on a tinted ground."""

from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter, PercentFormatter

from smalti.queries.experiments.projection import LINK_RATES
from smalti.queries.experiments.scaling import TOTAL
from smalti.queries.experiments.setup import Record

# Okabe and Ito's colours, which colour-blind readers can tell apart. A name keeps its look in every plot.
# Blue is drawn first, and is larger so that it shows behind an equal line.
_BLUE, _RED, _GREEN, _ORANGE = "#0072B2", "#D55E00", "#009E73", "#E69F00"
_LOOKS: dict[str, dict[str, Any]] = {
    name: {"color": colour, "marker": marker, "markersize": 8 if colour == _BLUE else 5}
    for names, colour, marker in (
        (("semantic", "replicate", "nvlink"), _BLUE, "o"),
        (("lru", "shuffle", "pcie"), _RED, "s"),
        (("lfu", "copartition"), _GREEN, "^"),
        (("lru2", "broadcast"), _ORANGE, "D"),
    )
    for name in names
}
# Rings with no line, since auto lies on the strategy that it chose.
_LOOKS["auto"] = {"color": "black", "marker": "o", "markersize": 13, "fillstyle": "none", "linestyle": "none"}
_LINKS = {"nvlink": "NVLink", "pcie": "PCIe"}
_PROJECTED_GROUND = "#FBF6E9"
_REFERENCE: dict[str, Any] = {"color": "grey", "linestyle": ":"}


def plot_cache(records: list[Record]) -> Figure:
    streams, first = _distinct(records, "stream"), records[0]
    measures = {"mean_ms": "mean ms a query", "host_mb": "MB from the host a query", "hit_rate": "hit rate"}
    title = f"Cache policies on SSB at scale factor {first['sf']:g}"
    figure, grid = _figure(title, first, len(measures), len(streams), (4, 2.7), sharex=True, sharey="row")
    for row, (measure, label) in zip(grid, measures.items(), strict=True):
        for axes, stream in zip(row, streams, strict=True):
            _lines(axes, _where(records, stream=stream), "policy", "share", measure)
            axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
        row[0].set_ylabel(label)
        row[0].set_ylim(bottom=0)
    for top, bottom, stream in zip(grid[0], grid[-1], streams, strict=True):
        top.set_title(f"{stream} stream")
        bottom.set_xlabel(f"cache size, of a working set of {first['working_set_mb']:,.0f} MB")
    _legend(figure)
    return figure


def plot_joins(records: list[Record]) -> Figure:
    cases, first = _distinct(records, "key_order", "dimension_rows"), records[0]
    projected = any(record["logical"] for record in records)
    measures = {
        "exchanged_mb": "counted MB between devices",
        "measured_ms": "measured ms" + "\n(logical devices: not scaling)" * projected,
        **{f"projected_{link}_ms": f"PROJECTED ms\n{_link_label(link)}" for link in _LINKS if projected},
    }
    title = f"Join strategies, with {first['fact_rows']:,} fact rows"
    figure, grid = _figure(title, first, len(measures), len(cases), (2.7, 2.4))
    for column, (order, size) in zip(grid.T, cases, strict=True):
        case = _where(records, key_order=order, dimension_rows=size)
        alone, several = _where(case, devices=1), [record for record in case if record["devices"] > 1]
        column[0].set_title(f"{order} keys\n{size:,} dimension rows", fontsize="medium")
        for axes, measure in zip(column, measures, strict=True):
            _lines(axes, several, "strategy", "devices", measure)
            if measure != "exchanged_mb":
                for record in alone:
                    axes.axhline(record["measured_ms"], label="one device, measured", **_REFERENCE)
            _count_axis(axes, several or alone, "cards" if measure.startswith("projected") else "devices")
        for axes in column[1:]:
            _logarithmic(axes)
            if axes is not column[1]:
                axes.sharey(column[1])
        column[1].autoscale(axis="y")
    for axes, label in zip(grid[:, 0], measures.values(), strict=True):
        axes.set_ylabel(label)
    _legend(figure)
    return figure


def plot_scaling(records: list[Record]) -> Figure:
    totals, first = _where(records, query=TOTAL), records[0]
    logical = _where(totals, logical=True)
    title = f"SSB's 13 queries at scale factor {first['sf']:g}"
    figure, grid = _figure(title, first, 1, 3 if logical else 2, (4.2, 3.6))
    names = [f"{total['devices']}\n{'logical' if total['logical'] else 'real'}" for total in totals]
    colours = ["silver" if total["logical"] else "dimgrey" for total in totals]
    panels = {
        "measured_ms": ("Measured" + "\n(logical devices: not scaling)" * bool(logical), "total ms"),
        "exchanged_mb": ("Counted bytes between devices", "total MB"),
    }
    for axes, (measure, (heading, unit)) in zip(grid[0], panels.items(), strict=False):
        bars = axes.bar(names, [total[measure] for total in totals], color=colours)
        axes.bar_label(bars, fmt=lambda value: f"{value:,.0f}" if value >= 100 else f"{value:.3g}")
        axes.set(title=heading, xlabel="devices", ylabel=unit)
        axes.margins(y=0.1)
        axes.xaxis.grid(False)
    if logical:
        axes = grid[0, 2]
        for link in _LINKS:
            label = f"projected, {_link_label(link)}"
            _line(axes, logical, "devices", f"projected_{link}_ms", label, _LOOKS[link])
        for alone in _where(totals, devices=1):
            counts = [total["devices"] for total in totals]
            axes.plot(
                counts, [alone["measured_ms"] / n for n in counts], label="linear speed-up", **_REFERENCE
            )
            axes.plot(1, alone["measured_ms"], "o", color="dimgrey", label="one device, measured")
        axes.set(title="PROJECTION\n(a card for each device)", ylabel="total ms", ylim=(0, None))
        _count_axis(axes, totals, "cards")
        _legend(figure)
    return figure


PLOTS: dict[str, Callable[[list[Record]], Figure]] = {
    "cache": plot_cache,
    "joins": plot_joins,
    "scaling": plot_scaling,
}


def _figure(
    title: str, stamp: Record, rows: int, columns: int, panel: tuple[float, float], **sharing: Any
) -> tuple[Figure, Any]:
    figure = Figure(figsize=(max(7.5, panel[0] * columns), panel[1] * rows + 1), layout="constrained")
    figure.suptitle(f"{title}\n{stamp['hardware']}; seed {stamp['seed']}", parse_math=False, wrap=True)
    grid = figure.subplots(rows, columns, squeeze=False, **sharing)
    for axes in grid.flat:
        axes.grid(alpha=0.3)
        axes.set_axisbelow(True)
        axes.spines[["top", "right"]].set_visible(False)
    return figure, grid


def _lines(axes: Axes, records: list[Record], series: str, x: str, y: str) -> None:
    for name in _distinct(records, series):
        _line(axes, _where(records, **{series: name}), x, y, name, _LOOKS.get(name, {}))


def _line(axes: Axes, records: list[Record], x: str, y: str, label: str, look: dict[str, Any]) -> None:
    if y.startswith("projected"):
        axes.set_facecolor(_PROJECTED_GROUND)
        look = {"linestyle": "--", **look}
    points = [record for record in records if record[y] is not None]
    axes.plot([point[x] for point in points], [point[y] for point in points], label=label, **look)


def _count_axis(axes: Axes, records: list[Record], label: str) -> None:
    counts = _distinct(records, "devices")
    axes.set_xscale("log", base=2)
    axes.set_xticks(counts, map(str, counts))
    axes.set_xticks([], minor=True)
    axes.set(xlabel=label, xlim=(min(counts) / 1.2, max(counts) * 1.2))


def _logarithmic(axes: Axes) -> None:
    axes.set_yscale("log")
    axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axes.yaxis.set_minor_formatter(NullFormatter())


def _legend(figure: Figure) -> None:
    lines: dict[str, Any] = {}
    for axes in figure.axes:
        for line, label in zip(*axes.get_legend_handles_labels(), strict=True):
            lines.setdefault(label, line)
    figure.legend(lines.values(), lines, loc="outside lower center", ncols=6, frameon=False)


def _link_label(link: str) -> str:
    return f"{_LINKS[link]} at {LINK_RATES[link] / 1e9:g} GB/s"


def _where(records: Sequence[Record], **values: Any) -> list[Record]:
    return [record for record in records if all(record[key] == value for key, value in values.items())]


def _distinct(records: Sequence[Record], *keys: str) -> list[Any]:
    return list(dict.fromkeys(map(itemgetter(*keys), records)))
