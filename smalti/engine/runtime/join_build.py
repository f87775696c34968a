"""A join's build side: a bitmap of its keys, a table indexed by key, or a hash table with lists of rows."""

from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cache
from math import prod

import numpy as np

from smalti.engine.codegen.fields import Field, FieldWriter
from smalti.engine.codegen.keys import Part, encode, pack
from smalti.engine.codegen.pipeline import KeySet, Pipeline
from smalti.engine.codegen.value import Value, both
from smalti.engine.devices.spread import Spread
from smalti.engine.plan.describe import describe
from smalti.engine.plan.expressions import Column, Expression
from smalti.engine.runtime.buffers import buffer, in_order_of_making
from smalti.engine.runtime.hash_index import HashIndex
from smalti.engine.runtime.launching import Arguments, Launcher
from smalti.engine.runtime.run import Run
from smalti.engine.runtime.trace import Check
from smalti.engine.storage.domain import Domain
from smalti.engine.storage.packed import Coding
from smalti.engine.types import BIGINT
from smalti.operators.block.aggregate import max_word, min_word
from smalti.operators.block.bitmap import bitmap_words, set_bit, set_new_bit
from smalti.operators.block.join import count_row, fill_lists, longest_list, place_lists
from smalti.operators.block.reduce import summarise_bitmap

_MOST_BITS = 2**31


@dataclass
class JoinTable:
    codings: tuple[Coding, ...]
    name: str
    distinct: float  # keys on either side, estimated
    keys: KeySet | None = None
    index: HashIndex | None = None  # without one, a key's slot is the key itself
    counts: Spread | None = None  # of each slot's rows; without these, the payload is stored by slot
    firsts: Spread | None = None
    row_ids: Spread | None = None
    longest: int = 1  # the most rows that one key has
    rows: float = 0
    payload: dict[Column, Field] = field(default_factory=dict)


def most_bits(run: Run, rows: int) -> int:
    tuning = run.tuning
    room = 2 * run.devices[0].tables.limit  # a quarter of the tables' bytes
    return min(_MOST_BITS, room, tuning.bits_a_slot * max(tuning.small_slots, tuning.slots_a_row * rows))


def packed_key(
    pipeline: Pipeline, keys: list[Expression], codings: Collection[Coding]
) -> tuple[list[Part], str]:
    """A key's words, and the condition that it can match anything."""
    encoded = [encode(pipeline, key, coding) for key, coding in zip(keys, codings, strict=True)]
    words = pack(pipeline.writer, [part for parts, _ in encoded for part in parts])
    return words, both(*(inside for _, inside in encoded))


def build_table(
    run: Run,
    pipeline: Pipeline,
    keys: list[Expression],
    table: JoinTable,
    payload: Collection[Column] | None,
    bits: int,
) -> None:
    """Fill a table, with a bitmap of at most `bits`. Without a `payload`, only a key's presence matters."""
    pipeline.position = None
    columns = in_order_of_making(payload or ())
    if not keys:
        relation = buffer(run, pipeline, columns)
        table.rows = table.longest = relation.rows
        table.payload = relation.fields
        return
    words, inside = packed_key(pipeline, keys, table.codings)
    pipeline.require(inside)
    label = ", ".join(map(describe, keys))
    slots = prod(word.size for word in words)
    has_bitmap = len(words) == 1 and slots <= bits
    fits = slots <= max(run.tuning.small_slots, run.tuning.slots_a_row * pipeline.source_rows)
    unique = has_bitmap and pipeline.unique_on(keys) is not None
    if has_bitmap and (payload is None or (unique and (fits or not payload))):
        _build_by_slot(run, pipeline, words[0], unique, columns, table, label)
    else:
        _build_by_row(run, pipeline, words, columns, table, label, has_bitmap, payload is not None)


def _mark_key(run: Run, pipeline: Pipeline, key: Part, unique: bool = False) -> Spread:
    # One more bit stands for a probe side's NULL, and stays clear.
    bitmap = run.zeros(bitmap_words(key.size + 1), np.dtype(np.uint32))
    mark = set_new_bit if unique else set_bit
    pipeline.writer.do(pipeline.writer.call(mark, pipeline.writer.argument("matches", bitmap), key.code))
    return bitmap


def _key_set(run: Run, table: JoinTable, bitmap: Spread, key: Part, expected: float, label: str) -> KeySet:
    words = bitmap_words(key.size + 1)

    def summarise() -> Spread:
        summary = run.zeros(3)
        run.launch_kernel(summarise_bitmap, words, bitmap, summary, aside=True)
        return summary

    undo, guess = run.checkpoint(), [min(key.size, max(1, expected)), min_word(0), max_word(key.size)]
    position, summary = len(run.recorded), summarise()
    counts, spans, is_run = _read_summaries(run.observe(summary, guess))

    def fits(summaries: np.ndarray) -> bool:
        _, new_spans, still_a_run = _read_summaries(summaries)
        spans[0][:] = new_spans[0]  # in place, for the scans that skip segments by them
        return still_a_run or not is_run

    steps = run.recorded[position:]
    undo()
    run.trace.checked(run, Check(summary, fits, steps, counts[0]))
    run.reports[-1].notes.append(f"{'about ' * run.dry}{max(counts):,} keys")
    share = min(1.0, max(counts) / min(key.size, table.distinct))
    return KeySet(table.codings, bitmap, words, max(counts), share, spans, is_run, cache(summarise), label)


def _read_summaries(summaries: np.ndarray) -> tuple[list[int], Spread, bool]:
    """Each device's number of keys and their span, and whether no span lacks a key."""
    rows = summaries.tolist()
    spans = Spread(
        [(min_word(least), max_word(greatest) + 1)] if count else [] for count, least, greatest in rows
    )
    counts = [count for count, _, _ in rows]
    is_run = all(
        stop - start == count for own, count in zip(spans, counts, strict=True) for start, stop in own
    )
    return counts, spans, is_run


def _build_by_slot(
    run: Run, pipeline: Pipeline, key: Part, unique: bool, columns: list[Column], table: JoinTable, label: str
) -> None:
    writers = {
        column: FieldWriter(pipeline.writer, column.name, pipeline.value(column), key.code)
        for column in columns
    }
    bitmap = _mark_key(run, pipeline, key, unique)
    bound: Arguments = {}
    table.payload = {column: each.allocate(key.size, run.empty, bound) for column, each in writers.items()}
    stored = f", with {', '.join(column.name for column in columns)} by key" if columns else ""
    pipeline.notes.append(f"build a bitmap of {label}{stored}")
    Launcher(run, pipeline, "build").launch(bound, aside=True)
    table.keys = _key_set(run, table, bitmap, key, pipeline.expected_rows, label)
    table.rows = table.keys.count


def _build_by_row(
    run: Run,
    pipeline: Pipeline,
    words: list[Part],
    columns: list[Column],
    table: JoinTable,
    label: str,
    has_bitmap: bool,
    lists: bool,
) -> None:
    key_columns = [Column("key", BIGINT) for _ in words]
    for column, word in zip(key_columns, words, strict=True):
        pipeline.define_as(column, Value(word.code, Domain(BIGINT, 0, word.size - 1)))
    relation = buffer(run, pipeline, [*columns, *key_columns])
    rows = table.rows = max(relation.counts)
    table.payload = {column: relation.fields[column] for column in columns}

    indexing = Pipeline.over_relation(relation, pipeline.name)
    writer = indexing.writer
    words = [
        Part(indexing.value(column).code, word.size) for column, word in zip(key_columns, words, strict=True)
    ]
    bitmap = _mark_key(run, indexing, words[0]) if has_bitmap else None
    bound: Arguments = {}
    slot, slots = words[0].code, words[0].size
    if not has_bitmap or slots > max(run.tuning.small_slots, run.tuning.slots_a_row * rows):
        table.index = HashIndex(rows, rows)
        slot, slots = table.index.insert(indexing, words, "key")[0], table.index.slots
        table.index.allocate(run, bound, {})
    if lists:
        dtype = np.dtype(np.int32 if max(rows, slots) < 2**31 else np.int64)
        table.counts, table.firsts, places = (
            run.zeros(slots, dtype),
            run.empty(slots, dtype),
            run.empty(2 * rows, dtype),
        )
        arrays = [*map(writer.argument, ("counts", "firsts", "places"), (table.counts, table.firsts, places))]
        if table.index:
            table.index.prefetch(arrays[0])
            table.index.prefetch(arrays[1])
        writer.do(writer.call(count_row, *arrays, slot, indexing.value(indexing.index).code))
    indexing.notes.append(
        f"build {'a hash table' if table.index else 'an array'} of {slots:,} slots on {label}"
    )
    Launcher(run, indexing, "index").launch(bound)
    if bitmap is not None:
        table.keys = _key_set(run, table, bitmap, words[0], rows, label)
    if lists:
        _list_rows(run, table, relation.counts, slots, places)


def _list_rows(run: Run, table: JoinTable, rows: Spread, slots: int, places: Spread) -> None:
    undo, longest = run.checkpoint(), run.zeros(1)
    run.launch_kernel(longest_list, slots, table.counts, longest)
    table.longest = int(run.observe(longest, [2]).max())
    undo()
    if table.longest > 1 and table.payload:
        table.row_ids = run.empty(rows, places[0].dtype)
        run.launch_kernel(place_lists, slots, table.counts, table.firsts, run.zeros(1))
        run.launch_kernel(fill_lists, rows, places, table.firsts, table.row_ids)
