"""Fields as Arrow arrays. A kernel writes them all into one block, so the host does no work for each row."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
import pyarrow as pa

from smalti.engine.devices.cpu import CpuDevice
from smalti.engine.devices.device import HOST, Device, Step
from smalti.engine.storage.domain import Domain
from smalti.engine.types import BIGINT, HUGEINT, MAX_PRECISION, Kind, SqlType, decimal
from smalti.errors import QueryError
from smalti.operators.block import arrow_layout as layout
from smalti.operators.prefix_sum import prefix_sum, prefix_sum_words
from smalti.operators.scalar.wide import split_words
from smalti.operators.targets import Array, address_of
from smalti.operators.threads import core_count

_STRING_BYTES = 2**31 - 1
_ALIGNMENT = 64
_CHUNK_ROWS = {"cpu": 2**11, "gpu": 8}  # of text, that one worker writes in turn
_APART_ROWS = 2**18  # from here on, a CPU gains by a kernel for each column
_KEPT_BYTES = 2**18
_HOST_MEMORY = pa.default_cpu_memory_manager()


@dataclass(frozen=True)
class Source:
    """A column to write, in arrays that the writing device can read."""

    name: str
    type: SqlType
    domain: Domain
    values: Array
    valid: Array | None
    dictionary: tuple[Array, Array] | None  # its bytes and offsets


def dictionary_arrays(
    domain: Domain, place: Callable[[np.ndarray], Array] = np.asarray
) -> tuple[Array, Array] | None:
    texts = domain.dictionary
    return None if texts is None else (place(texts.utf8), place(texts.offsets))


class _Column:
    """Arithmetic never wraps, so a value may outgrow its type. The column then gets a wider one."""

    def __init__(self, source: Source) -> None:
        self.source, self.widenings, self.text_bytes = source, 0, 0
        type = source.type
        wider = {Kind.DECIMAL: [decimal(MAX_PRECISION, type.scale)], Kind.INTEGER: [BIGINT, HUGEINT]}
        self._types = [type, *wider.get(type.kind, [])]

    @property
    def arrow_type(self) -> pa.DataType:
        if self.source.dictionary:
            return pa.large_string() if self.widenings else pa.string()
        return self._types[self.widenings].to_arrow()

    @property
    def bounds(self) -> tuple[int, int] | None:
        """The type's limits, unless the values are proved to keep within them."""
        domain = self.source.domain
        if domain.floating or self.source.dictionary:
            return None
        least, greatest = self._types[self.widenings].limits
        return None if least <= domain.low and domain.high <= greatest else (least, greatest)

    def meet(self, need: int) -> None:
        if self.source.dictionary:
            self.text_bytes, self.widenings = need, max(self.widenings, need > _STRING_BYTES)
        elif self.widenings + 1 < len(self._types):
            self.widenings += 1
        else:
            raise QueryError(f"a value of the result is out of range for {self.source.type}")

    def shape(self, rows: int) -> tuple[int, int, list[int]]:
        """The form, the bytes a value, and the sizes of Arrow's buffers."""
        type, bits = self.arrow_type, -(-rows // 8)
        nulls = bits * (self.source.valid is not None)
        if self.source.dictionary:
            width = 8 if self.widenings else 4
            return layout.TEXTS, width, [nulls, (rows + 1) * width, self.text_bytes]
        if pa.types.is_boolean(type):
            return layout.BOOLEANS, 0, [nulls, bits]
        form = layout.SINGLES if pa.types.is_float32(type) else layout.INTEGERS
        return form, type.byte_width, [nulls, rows * type.byte_width]


def scratch_words(device: Device, rows: int, domains: Sequence[Domain]) -> int:
    texts = sum(domain.dictionary is not None for domain in domains)
    return len(domains) + texts * prefix_sum_words(_chunks(device, rows))


def _chunks(device: Device, rows: int) -> int:
    return max(1, -(-rows // _CHUNK_ROWS[device.kind]))


def _described(array: Array | None, words: int = 1) -> tuple[int, int]:
    return (0, 0) if array is None else (address_of(array), array.itemsize * words)


class BatchWriter:
    """Writes `rows` rows, which `order` may list, whenever asked. Its sizes and types grow to fit them."""

    def __init__(
        self, device: Device, rows: int, sources: Sequence[Source], order: Array | None, scratch: Array
    ) -> None:
        self.device, self._rows, self._order = device, rows, order
        self._columns = [_Column(source) for source in sources]
        self._needs, self._chunk_starts = scratch[: len(sources)], scratch[len(sources) :]
        self._surveyed = not any(each.source.dictionary or each.bounds for each in self._columns)
        self._lay_out()

    def _lay_out(self) -> None:
        device, rows, chunks = self.device, self._rows, _chunks(self.device, self._rows)
        table = np.zeros((len(self._columns), layout.COLUMN_WORDS), np.int64)
        texts, starts = [], self._chunk_starts
        many, self._apart = device.kind == "cpu" and rows >= _APART_ROWS, []
        self._size, self._places = 0, list[list[tuple[int, int]]]()
        for number, (column, words) in enumerate(zip(self._columns, table, strict=True)):
            source, (form, width, sizes) = column.source, column.shape(rows)
            if many and form == layout.INTEGERS and not source.domain.wide:
                form = layout.APART
                self._apart.append((number, layout.integer_writer(width, self._order is not None)))
            arrays = (self._order, 1), (source.values, 1 + source.domain.wide), (source.valid, 1)
            words[: layout.WIDTH + 1] = (
                *(word for array in arrays for word in _described(*array)),
                form,
                width,
            )
            self._places.append([])
            for at, size in enumerate(sizes, layout.NULLS_AT):
                words[at] = self._size
                self._places[-1].append((self._size, size))
                self._size += (size // _ALIGNMENT + 1) * _ALIGNMENT
            if source.dictionary:
                addresses = map(address_of, (*source.dictionary, starts))
                words[layout.BYTES_ROOM : layout.CHECKED] = column.text_bytes, *addresses
                texts.append((number, starts))
                starts = starts[prefix_sum_words(chunks) :]
            elif bounds := column.bounds:
                words[layout.CHECKED :] = 1, *split_words(bounds[0]), *split_words(bounds[1])

        described = device.upload(table.ravel())
        shape = [rows, _CHUNK_ROWS[device.kind], chunks, int(device.kind == "cpu")]
        self._arguments = [*shape, len(table), described, self._needs]
        self._measuring: list[Step] = []
        for number, starts in texts if chunks > 1 else ():
            arguments = [*shape, described[number * layout.COLUMN_WORDS :], starts]
            self._measuring.append(device.target.prepare(layout.measure_texts, arguments, rows))
            self._measuring += prefix_sum(device.target, starts, chunks)

    @property
    def widenings(self) -> list[int]:
        return [column.widenings for column in self._columns]

    def widen(self, widenings: Sequence[int]) -> None:
        for column, count in zip(self._columns, widenings, strict=True):
            column.widenings = count
        self._lay_out()

    def steps(self, block: int) -> list[Step]:
        prepare, rows = self.device.target.prepare, self._rows
        steps = [*self._measuring, prepare(layout.write_columns, [*self._arguments, block], rows)]
        for number, kernel in self._apart if block else ():
            values, (start, _) = self._columns[number].source.values, self._places[number][1]
            integers = values.view(f"i{values.itemsize}")
            order = integers if self._order is None else self._order
            steps.append(prepare(kernel, [rows, order, integers, block + start], rows))
        return steps

    def write(self, block: int) -> None:
        self.device.clear(self._needs)
        for step in self.steps(block):
            step()

    def fitted(self) -> bool:
        """Wait for the writing. If it did not fit, it has to be done again, in a block of the new size."""
        needs = self.device.to_host(self._needs).tolist()
        if not any(needs):
            return True
        for column, need in zip(self._columns, needs, strict=True):
            if need:
                column.meet(need)
        self._lay_out()
        return False

    def block_bytes(self) -> int:
        while not self._surveyed:
            self.write(0)
            self._surveyed = self.fitted() or not any(column.bounds for column in self._columns)
        return self._size

    def batch(self, block: pa.Buffer) -> pa.RecordBatch:
        arrays = []
        for column, places in zip(self._columns, self._places, strict=True):
            nulls, *others = (block.slice(*place) for place in places)
            buffers = [None if column.source.valid is None else nulls, *others]
            arrays.append(pa.Array.from_buffers(column.arrow_type, self._rows, buffers))
        return pa.RecordBatch.from_arrays(arrays, [column.source.name for column in self._columns])


def write_on_device(writer: BatchWriter) -> pa.RecordBatch:
    """A device with memory of its own writes there if it has room, and sends the block in one copy."""
    device = writer.device
    while True:
        size = writer.block_bytes()
        # Any sort is over, so its share of the budget is free.
        staged = (
            device.reserve(size) if device.cache_bytes is not None and size <= device.sort_bytes else None
        )
        with device.results.lend(size) as (memory, address):
            writer.write(address if staged is None else address_of(staged))
            if staged is not None:
                device.copy(memory, staged)
            if writer.fitted():
                return writer.batch(pa.py_buffer(memory))


@cache
def _host() -> Device:
    return CpuDevice(HOST, core_count(), None, 0)


class HostWriter:
    """A small batch's time is mostly Python's, so its block is kept to be written again and copied whole."""

    def __init__(self, rows: int, sources: Sequence[Source], order: np.ndarray | None) -> None:
        words = scratch_words(_host(), rows, [source.domain for source in sources])
        self.writer = BatchWriter(_host(), rows, sources, order, np.empty(words, np.int64))
        self._kept: tuple[list[Step], pa.RecordBatch] | None = None

    def __call__(self) -> pa.RecordBatch:
        writer = self.writer
        if kept := self._kept:
            self._kept = None
            for step in kept[0]:
                step()
            if writer.fitted():
                self._kept = kept
                return kept[1].copy_to(_HOST_MEMORY)
        while True:
            block = pa.allocate_buffer(writer.block_bytes())
            writer.write(block.address)
            if writer.fitted():
                break
        if block.size > _KEPT_BYTES:
            return writer.batch(block)
        self._kept = writer.steps(block.address), writer.batch(block)
        return self._kept[1].copy_to(_HOST_MEMORY)


def to_arrow(domain: Domain, type: SqlType, values: np.ndarray, valid: np.ndarray | None = None) -> pa.Array:
    """A field's arrays, which are on the host, as one that shares no memory with them."""
    source = Source("", type, domain, values, valid, dictionary_arrays(domain))
    return HostWriter(len(values) // (1 + domain.wide), [source], None)().column(0)
