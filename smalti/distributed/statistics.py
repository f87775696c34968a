"""What the client knows of a table's values: a histogram of each column, merged from the workers'."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import pyarrow as pa

from smalti.distributed.parcels import ReceivedTable, from_stream, to_stream
from smalti.engine.runtime.arrow import to_arrow
from smalti.engine.storage.domain import Domain
from smalti.engine.storage.packed import Coding, PackedColumn
from smalti.engine.storage.table import Table
from smalti.engine.types import BIGINT, from_arrow

_QUANTILES = 2**12  # of a column, over all its shares
_MOSTLY_DISTINCT = 0.5


@dataclass(frozen=True)
class Summary:
    """One column of one share."""

    rows: int
    distinct: float
    bounds: tuple[int, int] | None  # for exact numbers and moments
    quantiles: pa.Buffer


def summarise(packed: PackedColumn, table_rows: int) -> Summary:
    coding, domain = packed.coding, packed.domain
    count = min(len(packed.sample), -(-_QUANTILES * packed.rows // max(1, table_rows))) * coding.coded
    codes = packed.sample[np.linspace(0, len(packed.sample) - 1, count).astype(int)]
    valid, bounds = codes != coding.null_code if coding.coded else None, None
    if not count:
        values = pa.array([], domain.type.to_arrow())
    elif domain.dictionary is not None:
        assert valid is not None
        values = domain.dictionary.texts.take(pa.array(codes, mask=~valid))
    else:
        numbers = codes + domain.low if coding.listed is None else coding.listed.take(codes, mode="clip")
        values, bounds = to_arrow(domain, domain.type, numbers, valid), (domain.low, domain.high)
    return Summary(packed.rows, packed.distinct, bounds, to_stream(pa.table({"value": values})))


class StandIn(Table):
    """Takes a table's place while a query is bound and planned. Its columns hold no rows to scan."""

    def __init__(self, table: Table) -> None:
        super().__init__(table.name, table.source, table.segment_rows)

    def unknown(self, names: Sequence[str]) -> list[str]:
        return [name for name in dict.fromkeys(names) if name not in self._packed]

    def learn(self, name: str, shares: Sequence[Summary]) -> None:
        type = from_arrow(self.schema.field(name).type)
        assert type is not None
        parts = [from_stream(share.quantiles) for share in shares]
        histogram = ReceivedTable(self.name, parts, {"value": type}, self.segment_rows).column("value")
        # A column that has no codes has no histogram either, and the planner then guesses.
        coding = histogram.coding if histogram.rows else Coding(Domain(type, *BIGINT.limits))
        self._packed[name] = replace(histogram, rows=self.rows, coding=coding, distinct=_distinct(shares))

    def _pack_column(self, name: str) -> PackedColumn:
        raise AssertionError(f"the workers were not asked about {self.name}.{name}")


def _distinct(shares: Sequence[Summary]) -> float:
    """Shares have the same values, unless their ranges lie apart or nearly every row has its own."""
    shares = [share for share in shares if share.rows]
    bounds = sorted(share.bounds for share in shares if share.bounds)
    apart = bool(bounds) and all(before[1] <= after[0] for before, after in pairwise(bounds))
    if not apart and any(share.distinct < _MOSTLY_DISTINCT * share.rows for share in shares):
        return max(share.distinct for share in shares)
    span = max(high for _, high in bounds) - bounds[0][0] + 1 if bounds else float("inf")
    return max(1, min(span, sum(share.distinct for share in shares)))
