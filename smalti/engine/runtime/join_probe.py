"""The probe side of a join."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import partial

from smalti.engine.codegen.keys import is_stored_as
from smalti.engine.codegen.pipeline import KeySet, Pipeline
from smalti.engine.codegen.scalar import NeedsHost
from smalti.engine.codegen.stages import Stage
from smalti.engine.codegen.value import ALWAYS, Value, both
from smalti.engine.devices.spread import Spread
from smalti.engine.plan.describe import describe
from smalti.engine.plan.estimates import rows_per_left_row
from smalti.engine.plan.expressions import TRUE, Column, Expression
from smalti.engine.plan.nodes import JoinKind
from smalti.engine.runtime.buffers import buffer, resume
from smalti.engine.runtime.join_build import JoinTable, packed_key
from smalti.engine.runtime.run import Run
from smalti.engine.storage.domain import Domain
from smalti.engine.types import BIGINT, BOOLEAN
from smalti.errors import UnsupportedError
from smalti.operators.block.bitmap import has_bit
from smalti.operators.block.join import match_count, match_span, only_row
from smalti.operators.block.reduce import bitmap_span
from smalti.operators.targets.intrinsics import choose


@dataclass(frozen=True)
class Probe:
    kind: JoinKind
    keys: list[Expression]
    residual: Expression  # the rest of the condition; TRUE for an inner join, which filters afterwards
    mark: Column | None
    matches: float  # expected for each probing row


def keep_keys(pipeline: Pipeline, keys: list[Expression], key_set: KeySet) -> None:
    """Drop the rows whose key is not in a set, in a stage of the scan if possible."""
    writer, key = pipeline.writer, keys[0]
    label = f"{', '.join(map(describe, keys))} among {key_set.label}"
    hint = f"{key.name if isinstance(key, Column) else 'key'}_matches"
    staged = pipeline.scan.staged(key) if pipeline.scan and len(keys) == 1 else None
    if staged and isinstance(key, Column) and is_stored_as(pipeline, key, key_set.codings[0]):
        stage = Stage(key, staged.planes[0].width, key_set.share, label, keys=key_set.bitmap)
        if key_set.is_run:
            stage.idle = key_set.count >= staged.coding.codes
            summary = writer.argument(f"{hint}_summary", key_set.summary())
            with writer.writing(pipeline.setup):
                codes = writer.argument(f"{key.name}_codes", staged.coding.codes)
                stage.span = writer.let(hint, writer.call(bitmap_span, summary, codes))
        else:
            stage.bitmap, stage.words = writer.argument(hint, key_set.bitmap), key_set.words
        assert pipeline.scan is not None
        pipeline.scan.prune_by_keys(key, key_set.spans, key_set.summary)
        pipeline.add_stage(stage)
    else:
        (word,), inside = packed_key(pipeline, keys, key_set.codings)
        pipeline.require(
            both(inside, writer.call(has_bit, writer.argument(hint, key_set.bitmap), word.code)),
            key_set.share,
        )
        pipeline.notes.append(f"bitmap: {label} (keeps {key_set.share:.2%})")


def probe_table(
    run: Run, pipeline: Pipeline, table: JoinTable, probe: Probe, keep: Collection[Column]
) -> Pipeline:
    """Join a pipeline's rows with a table's. If the pipeline has to be cut, only `keep` is carried over."""
    expected = pipeline.expected_rows * rows_per_left_row(probe.kind, probe.matches)
    drops_unmatched = probe.kind in (JoinKind.INNER, JoinKind.SEMI)
    if probe.kind in (JoinKind.INNER, JoinKind.LEFT):
        pipeline.position = None
    filtered = drops_unmatched and table.keys is not None
    if filtered and table.keys:
        keep_keys(pipeline, probe.keys, table.keys)
        if not table.payload and table.longest <= 1 and probe.residual == TRUE:
            return pipeline
    pipeline.notes.append(
        f"{probe.kind} join with {table.name} on {', '.join(map(describe, probe.keys)) or 'no key'}"
    )
    first, last, found = _look_up(pipeline, table, probe.keys, filtered)
    if table.longest <= 1:
        _join_one(pipeline, table, probe, first, found)
    elif probe.kind in (JoinKind.INNER, JoinKind.LEFT):
        if (
            table.longest > run.tuning.long_list
            and probe.residual == TRUE
            and pipeline.expected_rows < table.longest * 2**10
        ):
            pipeline, first, last = _share_out(run, pipeline, table, probe, first, last, keep)
        _join_each(pipeline, table, probe, first, last)
    else:
        _join_any(pipeline, table, probe, first, last)
    if not (filtered and table.longest <= 1):  # the bitmap's count is the better estimate
        pipeline.expected_rows = expected
    return pipeline


def _look_up(
    pipeline: Pipeline, table: JoinTable, keys: list[Expression], present: bool
) -> tuple[str, str, str]:
    """Where a row's matches start and end among the table's rows, and whether there are any."""
    writer, name = pipeline.writer, table.name
    if not keys:
        rows = writer.argument(f"{name}_rows", int(table.rows))
        return "0", rows, f"({rows} > 0)"
    words, found = packed_key(pipeline, keys, table.codings)
    slot = words[0].code
    if present:
        found = ALWAYS
    elif table.keys:
        found = both(found, writer.call(has_bit, writer.argument(f"{name}_matches", table.keys.bitmap), slot))
    if table.index:
        slot = table.index.find(pipeline, words, name)
        found = ALWAYS if present else both(found, f"({slot} >= 0)")
    found = writer.let(f"{name}_found", found)
    if table.counts is None:
        return slot, slot, found

    def by_slot(hint: str, array: Spread | None) -> str:
        argument = writer.argument(f"{name}_{hint}", array)
        if table.index:
            table.index.prefetch(argument)
        return argument

    if not table.payload:  # only the number of matches matters
        if table.longest <= 1:
            return "0", "0", found
        return (
            "0",
            writer.let(
                f"{name}_count", writer.call(match_count, by_slot("counts", table.counts), slot, found)
            ),
            found,
        )
    if table.longest <= 1:  # `found` says all that the counts would, and each array read is a cache miss
        row = writer.let(f"{name}_row", writer.call(only_row, by_slot("firsts", table.firsts), slot, found))
        return row, row, found
    arrays = by_slot("counts", table.counts), by_slot("firsts", table.firsts)
    first, last = writer.let_many(
        (f"{name}_first", f"{name}_end"), writer.call(match_span, *arrays, slot, found)
    )
    return first, last, found


def _define_payload(pipeline: Pipeline, table: JoinTable, row: str, present: str = ALWAYS) -> None:
    for column, field in table.payload.items():
        pipeline.define(column, partial(field.read, pipeline.writer, column.name, row, present))


def _listed_row(pipeline: Pipeline, table: JoinTable, place: str) -> str:
    if table.row_ids is None:
        return place
    writer = pipeline.writer
    return writer.let(
        f"{table.name}_row", f"np.int64({writer.argument(f'{table.name}_row_ids', table.row_ids)}[{place}])"
    )


def _residual_holds(pipeline: Pipeline, probe: Probe) -> str:
    try:
        return f"({pipeline.holds(probe.residual)})"
    except NeedsHost as need:
        raise UnsupportedError(
            f"{describe(need.call)} is not supported in the condition of an outer join or a subquery: "
            "compute it in a derived table"
        ) from None


def _conclude(pipeline: Pipeline, probe: Probe, matched: str) -> None:
    if probe.kind in (JoinKind.INNER, JoinKind.SEMI):
        pipeline.require(matched)
    elif probe.kind is JoinKind.ANTI:
        pipeline.require(f"not ({matched})")
    elif probe.mark:
        pipeline.define_as(probe.mark, Value(pipeline.writer.let("marked", matched), Domain(BOOLEAN, 0, 1)))


def _join_one(pipeline: Pipeline, table: JoinTable, probe: Probe, row: str, found: str) -> None:
    """No row has more than one match, so no loop is needed."""
    writer, matched = pipeline.writer, found
    if probe.residual != TRUE:
        _define_payload(pipeline, table, row, found)
        with pipeline.branch(), writer.guarded(found):
            matched = writer.let("matched", both(found, _residual_holds(pipeline, probe)))
    _conclude(pipeline, probe, matched)
    _define_payload(pipeline, table, row, matched if probe.kind is JoinKind.LEFT else ALWAYS)


def _join_any(pipeline: Pipeline, table: JoinTable, probe: Probe, first: str, last: str) -> None:
    writer = pipeline.writer
    if probe.residual == TRUE:
        _conclude(pipeline, probe, f"{first} < {last}")
        return
    matched, place = writer.fresh("matched"), writer.fresh(f"{table.name}_place")
    writer.do(f"{matched} = False")
    with writer.block(f"for {place} in range({first}, {last})"), pipeline.branch():
        _define_payload(pipeline, table, _listed_row(pipeline, table, place))
        with writer.block(f"if {_residual_holds(pipeline, probe)}"):
            writer.do(f"{matched} = True")
            writer.do("break")
    _conclude(pipeline, probe, matched)


def _join_each(pipeline: Pipeline, table: JoinTable, probe: Probe, first: str, last: str) -> None:
    """The rest of the pipeline runs once for each match."""
    writer = pipeline.writer
    place = writer.fresh(f"{table.name}_place")
    pipeline.multiply(table.longest, 1)
    pipeline.work_a_row *= max(1, min(probe.matches, table.longest))
    if probe.kind is JoinKind.INNER:
        writer.enter(f"for {place} in range({first}, {last})")
        _define_payload(pipeline, table, _listed_row(pipeline, table, place))
        return
    # One more turn stands for the row of NULLs, and is taken only if nothing matched.
    unmatched = writer.fresh("unmatched")
    writer.do(f"{unmatched} = True")
    writer.enter(f"for {place} in range({first}, {last} + 1)")
    present = writer.let(f"{table.name}_present", f"{place} < {last}")
    # A device that has no rows of the table has no row id to read, either.
    row = _listed_row(pipeline, table, writer.call(choose, present, place, 0))
    _define_payload(
        pipeline, table, writer.let(f"{table.name}_row", writer.call(choose, present, row, 0)), present
    )
    holds = ALWAYS
    if probe.residual != TRUE:
        with writer.guarded(present):
            holds = _residual_holds(pipeline, probe)
    pipeline.require(writer.call(choose, present, holds, unmatched))
    writer.do(f"{unmatched} = False")


def _share_out(
    run: Run,
    pipeline: Pipeline,
    table: JoinTable,
    probe: Probe,
    first: str,
    last: str,
    keep: Collection[Column],
) -> tuple[Pipeline, str, str]:
    """Cut long lists of matches into pieces, the rows of a new pipeline, so that workers share them."""
    writer, piece_rows = pipeline.writer, run.tuning.long_list
    start, size = writer.fresh("piece"), writer.argument("piece_rows", piece_rows)
    end = last if probe.kind is JoinKind.INNER else f"max({last}, {first} + 1)"
    writer.enter(f"for {start} in range({first}, {end}, {size})")
    pipeline.multiply(-(-table.longest // piece_rows), max(1, probe.matches / piece_rows))
    bounds = Column("first", BIGINT), Column("end", BIGINT)
    for column, code in zip(bounds, (start, f"min({last}, {start} + {size})"), strict=True):
        pipeline.define_as(column, Value(writer.let(column.name, code), Domain(BIGINT, 0, int(table.rows))))
    pieces = resume(pipeline, buffer(run, pipeline, [*keep, *bounds]))
    pieces.work_a_row *= piece_rows
    return pieces, pieces.value(bounds[0]).code, pieces.value(bounds[1]).code
