"""SSB tables that are made as they are read, the same every time."""

import numpy as np
import pyarrow as pa

from smalti.engine.storage.source import ArrowSource, Source
from smalti.errors import DataError
from smalti.ssb_data.columns import Businesses, Lines, Parts, Rows, Sizes, count_lines
from smalti.ssb_data.dates import date_table
from smalti.ssb_data.schema import SCHEMAS

LARGEST_SCALE_FACTOR = 70_000  # customer keys stay within 32 bits
_BLOCK_ORDERS = 1024


def generate(scale_factor: float, piece_rows: int = 2**20) -> dict[str, Source]:
    """The five tables. Their values do not depend on `piece_rows`."""
    if not 0 < scale_factor <= LARGEST_SCALE_FACTOR:
        raise DataError(
            f"the scale factor must be above 0 and at most {LARGEST_SCALE_FACTOR}: {scale_factor}"
        )
    sizes = Sizes.at(scale_factor)
    return {
        "customer": _Generated(Businesses("customer", 0, sizes.customers), piece_rows),
        "supplier": _Generated(Businesses("supplier", 0, sizes.suppliers), piece_rows),
        "part": _Generated(Parts("part", 0, sizes.parts), piece_rows),
        "date": ArrowSource(date_table()),
        "lineorder": _Lineorder(sizes, piece_rows),
    }


class _Generated(Source):
    def __init__(self, whole: Rows, piece_rows: int) -> None:
        self._whole = whole
        self._starts = range(0, whole.count, piece_rows)
        self.schema = SCHEMAS[whole.table]
        self.piece_rows = [min(piece_rows, whole.count - start) for start in self._starts]

    def read(self, column: str, piece: int) -> pa.Array:
        first, count = self._starts[piece], self.piece_rows[piece]
        rows = self._covering(first, count)
        values = getattr(rows, column.partition("_")[2])()
        array = pa.array(values) if isinstance(values, np.ndarray) else values
        return array.slice(first - rows.first, count)

    def _covering(self, first: int, count: int) -> Rows:
        """A run of rows that includes these."""
        return type(self._whole)(self._whole.table, first, count)


class _Lineorder(_Generated):
    """Orders have random numbers of lines, so the row at which each block of orders starts is kept."""

    def __init__(self, sizes: Sizes, piece_rows: int) -> None:
        self._sizes = sizes
        self._block_starts = np.append(0, count_lines(sizes.orders, _BLOCK_ORDERS).cumsum())
        super().__init__(Rows("lineorder", 0, int(self._block_starts[-1])), piece_rows)

    def _covering(self, first: int, count: int) -> Lines:
        first_block = int(self._block_starts.searchsorted(first, "right")) - 1
        end_block = int(self._block_starts.searchsorted(first + count))
        first_line, end_line = self._block_starts[[first_block, end_block]].tolist()
        first_order, end_order = (
            first_block * _BLOCK_ORDERS,
            min(end_block * _BLOCK_ORDERS, self._sizes.orders),
        )
        orders = Rows("orders", first_order, end_order - first_order)
        return Lines("lineorder", first_line, end_line - first_line, orders, self._sizes)
