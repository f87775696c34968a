"""Draws the README's chart from `smalti bench ssb --sf 100 --no-duckdb --format json` on an H100.

python examples/plot_ssb.py report.json docs/images/ssb.png
"""

import json
import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

_BARS = {
    "crystal_opt_quoted_ms": ("Crystal-Opt, hand-written CUDA (kernels only; quoted)", "#B0B0B0"),
    "warm_ms": ("Smalti, from SQL text to Arrow result", "#0072B2"),
}


def main(report_path: str, image_path: str) -> None:
    report = json.loads(Path(report_path).read_text())
    queries, figure = report["queries"], Figure((8, 2.6), layout="constrained")
    axes, places = figure.subplots(), np.arange(len(queries))
    for shift, (key, (label, colour)) in zip((-0.2, 0.2), _BARS.items(), strict=True):
        total = f"{label}: {report['total'][key]:.1f} ms"
        axes.bar(places + shift, [query[key] for query in queries], 0.4, label=total, color=colour)
    axes.set_xticks(places, [query["name"] for query in queries])
    axes.set_ylabel("ms")
    axes.set_ylim(0, axes.get_ylim()[1] * 1.25)
    axes.set_title(f"SSB at scale factor {report['scale_factor']:g}, {report['device']}", fontsize=10)
    axes.legend(frameon=False, loc="upper left", fontsize=9)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(image_path, dpi=130)


if __name__ == "__main__":
    main(*sys.argv[1:])
