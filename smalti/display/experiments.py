"""An experiment's records as a table, a CSV file and a plot."""

import io
import itertools
import tempfile
import warnings
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path

import pyarrow as pa
import pyarrow.csv

from smalti.display.reports import print_records
from smalti.display.results import save_result
from smalti.display.terminal import say
from smalti.engine.storage.files import data_errors
from smalti.errors import DataError, Error
from smalti.queries.experiments.projection import LINK_RATES
from smalti.queries.experiments.scaling import TOTAL
from smalti.queries.experiments.setup import Record

_NO_MATPLOTLIB = 'matplotlib is not installed: in the Smalti folder, run `pip install ".[bench]"`'
_STAMP = ("hardware", "sf", "seed")
_TIMES = "logical measured_ms exchanged_mb projected_nvlink_ms projected_pcie_ms"
_SHOWN = {
    "cache": "stream share policy mean_ms hit_rate host_mb cache_reserved_mb cache_budget_mb",
    "joins": f"key_order dimension_rows devices strategy {_TIMES}",
    "scaling": f"query devices {_TIMES}",
}


def present(experiment: str, folder: Path, run: Callable[[], list[Record]]) -> None:
    """Run an experiment, once it is known that its files can be written."""
    with data_errors(f"write to {folder}"):
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    if not (can_plot := bool(find_spec("matplotlib"))):
        warnings.warn(f"there will be no plot, as {_NO_MATPLOTLIB}", stacklevel=1)
    records = run()
    csv, png = _unused_paths(folder, experiment, ".csv", ".png")
    save_result(pa.Table.from_pylist(records), "csv", csv)
    _print(experiment, records)
    say(f"Wrote {csv}")
    if can_plot:
        _save_plot(experiment, records, png)


def plot_again(csv: Path) -> None:
    """Draw the plot of an experiment's CSV, beside it."""
    if not find_spec("matplotlib"):
        raise Error(_NO_MATPLOTLIB)
    with data_errors(f"read {csv}"):
        table = pyarrow.csv.read_csv(csv)
    for experiment, shown in _SHOWN.items():
        if len(table) and {*shown.split(), *_STAMP} <= set(table.column_names):
            (png,) = _unused_paths(csv.parent, csv.stem, ".png")
            try:
                return _save_plot(experiment, table.to_pylist(), png)
            except (KeyError, TypeError, ValueError) as error:
                raise DataError(f"{csv} has a missing or wrong value: {error}") from error
    raise DataError(f"{csv} does not hold the records of an experiment")


def _unused_paths(folder: Path, stem: str, *suffixes: str) -> list[Path]:
    """Numbered if need be, so that neither an earlier run nor anything else is replaced."""
    taken = {entry.name.casefold() for entry in folder.iterdir()}
    stems = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
    free = next(each for each in stems if taken.isdisjoint((each + end).casefold() for end in suffixes))
    return [folder / (free + suffix) for suffix in suffixes]


def _save_plot(experiment: str, records: list[Record], path: Path) -> None:
    from smalti.display.plots import PLOTS

    image = io.BytesIO()
    PLOTS[experiment](records).savefig(image, format="png", dpi=110)
    with data_errors(f"write {path}"), path.open("xb") as file:
        file.write(image.getvalue())
    say(f"Wrote {path}")


def _print(experiment: str, records: list[Record]) -> None:
    first, columns = records[0], _SHOWN[experiment].split()
    say(f"{first['hardware']}; scale factor {first['sf']:g}; seed {first['seed']}\n")
    shown = [record for record in records if record.get("query", TOTAL) == TOTAL]
    print_records([{column: record[column] for column in columns} for record in shown], "table")
    say()
    if experiment == "cache":
        say(f"Means over {first['queries']} queries, after {first['warm_up']} that warm an empty cache.")
        say(f"A share is of the working set, {first['working_set_mb']:,.1f} MB.")
    elif any(record["logical"] for record in records):
        rates = f"NVLink at {LINK_RATES['nvlink'] / 1e9:g} GB/s and PCIe at {LINK_RATES['pcie'] / 1e9:g} GB/s"
        say("Logical devices share one processor, so their measured times do not show scaling.")
        say(f"Projected times are a model's, not measurements: a card for each device, with {rates}.")
