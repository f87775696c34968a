"""Reads a table's packed columns inside a kernel."""

from abc import ABC, abstractmethod
from collections.abc import Iterable

from smalti.engine.codegen.value import ALWAYS, Value
from smalti.engine.codegen.writer import KernelWriter
from smalti.engine.plan.expressions import Column
from smalti.engine.storage.plane import Plane
from smalti.engine.storage.table import Table
from smalti.operators.block.aggregate import word_float
from smalti.operators.block.load import gather, gather_run
from smalti.operators.targets.intrinsics import TILE_ROWS, choose


class StoredColumns(ABC):
    def __init__(self, table: Table, columns: Iterable[Column], writer: KernelWriter) -> None:
        self.table = table
        self.columns = {column: table.column(column.name) for column in columns}
        # The parameter that takes each plane's table of segment addresses, and the column that it is of.
        self.address_tables: dict[Plane, tuple[str, Column]] = {}
        self.writer = writer
        self.segment_tiles = writer.argument("segment_tiles", table.segment_rows // TILE_ROWS)

    @abstractmethod
    def _bits(self, column: Column, plane: Plane) -> str:
        """Code for the current row's bits in a plane."""

    def addresses(self, column: Column, plane: Plane) -> str:
        if plane not in self.address_tables:
            self.address_tables[plane] = self.writer.argument(f"{column.name}_column", None), column
        return self.address_tables[plane][0]

    def _joined(self, column: Column, *planes: Plane) -> str:
        codes = [self._bits(column, plane) for plane in planes]
        return codes[0] if len(codes) == 1 else f"{codes[0]} | {codes[1]} << 32"

    def code(self, column: Column) -> str:
        return self.writer.let(f"{column.name}_code", self._joined(column, *self.columns[column].planes))

    def value(self, column: Column) -> Value:
        writer, packed = self.writer, self.columns[column]
        coding, domain, name = packed.coding, packed.domain, column.name
        valid = ALWAYS
        if not coding.coded:
            words = [self._joined(column, *packed.planes[at : at + 2]) for at in (0, 2)[: 1 + domain.wide]]
            code = writer.call(word_float, *words) if domain.floating else f"({', '.join(words)})"
            if domain.nullable:
                valid = writer.let(f"{name}_valid", f"{self._bits(column, packed.planes[-1])} != 0")
            return Value(writer.let(name, code), domain, valid)
        code = self.code(column)
        if domain.nullable:
            null = writer.argument(f"{name}_null", coding.null_code)
            valid = writer.let(f"{name}_valid", f"{code} != {null}")
            code = writer.call(choose, valid, code, 0)
        if coding.listed is not None:
            code = f"{writer.table(f'{name}_list', coding.listed)}[{code}]"
        elif domain.dictionary is None:
            code = f"{code} + {writer.argument(f'{name}_least', domain.low)}"
        return Value(writer.let(name, code), domain, valid)


class ByRowId(StoredColumns):
    """Reads the row that an id names, wherever its segments lie."""

    def __init__(self, table: Table, columns: Iterable[Column], writer: KernelWriter, row_id: str) -> None:
        super().__init__(table, columns, writer)
        self._row_id = row_id

    def _bits(self, column: Column, plane: Plane) -> str:
        place = self.segment_tiles, self._row_id
        if runs := self.columns[column].runs_made:  # that is then the form that caches hold
            addresses = self.addresses(column, runs.plane)
            return self.writer.call(gather_run, addresses, plane.width, runs.plane.width, *place)
        return self.writer.call(gather, self.addresses(column, plane), plane.width, *place)
