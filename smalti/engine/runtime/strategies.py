"""How a join's two sides meet when there are several devices."""

import numpy as np

from smalti.engine.codegen.pipeline import Pipeline
from smalti.engine.codegen.stages import Stage
from smalti.engine.devices.spread import Spread, each
from smalti.engine.plan.expressions import Column
from smalti.engine.plan.nodes import Node, rows_scanned
from smalti.engine.plan.predicates import JoinKey
from smalti.engine.runtime.run import Run

REPLICATE = "replicate"  # every device scans the whole build side
BROADCAST = "broadcast"  # each scans its share, and sends the rows that pass to all
SHUFFLE = "shuffle"  # both sides are sent to the device of their key
COPARTITION = "copartition"  # each builds only the range of keys that its own probing segments hold
STRATEGIES = ("auto", REPLICATE, BROADCAST, SHUFFLE, COPARTITION)

# For each row, in the time that scanning one takes.
_DIRECT_COST, _HASHED_COST, _SEND_COST = 10, 80, 50
_TABLE_BYTES_A_ROW = 32


def choose_strategy(run: Run, probe: Pipeline, right: Node, keys: list[JoinKey]) -> str:
    """The strategy that was asked for, or the nearest that this join allows."""
    devices = len(run.devices)
    if devices == 1 or probe.replicated:
        return REPLICATE
    ranges = key_ranges(run, probe, keys)
    if run.join_strategy != "auto":
        allowed = {SHUFFLE: SHUFFLE if keys else BROADCAST, COPARTITION: COPARTITION if ranges else REPLICATE}
        return allowed.get(run.join_strategy, run.join_strategy)
    if run.hybrid:  # even shares of a shuffle would suit neither side
        return REPLICATE

    scanned, built, exchange = rows_scanned(right), run.estimates.rows(right), run.tuning.exchange_rows
    stored = filter(None, (run.estimates.packed(key.right) for key in keys))
    direct = any(each.unique and each.coding.codes <= run.tuning.slots_a_row * each.rows for each in stored)
    insert = _DIRECT_COST if direct else _HASHED_COST
    costs = {
        REPLICATE: scanned + built * insert,
        BROADCAST: scanned / devices + built * (insert + _SEND_COST) + exchange,
    }
    if built * _TABLE_BYTES_A_ROW > run.devices[0].tables.limit:
        costs = {name: cost * devices for name, cost in costs.items()}  # these would need passes
    if keys:
        sent = (built + probe.expected_rows) * _SEND_COST
        costs[SHUFFLE] = (scanned + built * insert + sent) / devices + 2 * exchange
    if ranges:
        whole = max(high for _, high in ranges[1]) - min(low for low, _ in ranges[1]) + 1
        share = max(high - low + 1 for low, high in ranges[1]) / max(1, whole)
        costs[COPARTITION] = (scanned + built * insert) * share + exchange / 10
    return min(costs, key=lambda name: costs[name])


def key_ranges(run: Run, probe: Pipeline, keys: list[JoinKey]) -> tuple[Column, Spread] | None:
    """A build column, and for each device the least and greatest key in its probing segments."""
    for key in keys if probe.scan and not run.hybrid else ():
        packed = probe.scan.staged(key.left) if probe.scan else None
        if (
            packed
            and packed.rows
            and packed.domain.dictionary is None
            and not key.nulls_match
            and isinstance(key.right, Column)
        ):
            assert probe.scan is not None
            coding, homes = packed.coding, run.placement.homes(probe.scan.table)
            codes = np.minimum(packed.segment_bounds, coding.null_code - 1)
            values = codes + coding.domain.low if coding.listed is None else coding.listed[codes]
            owned = [values[homes == index] for index in range(len(run.devices))]
            nothing = int(values.max()), int(values.max()) - 1
            return key.right, Spread(
                (int(own.min()), int(own.max())) if len(own) else nothing for own in owned
            )
    return None


def keep_own_range(build: Pipeline, column: Column, ranges: Spread) -> bool:
    """Have a replicated scan give each device only the rows in its range, if the column is the scan's own."""
    packed = build.scan.staged(column) if build.scan and build.replicated else None
    if not build.scan or not packed:
        return False
    spans = each(lambda ends: (packed.coding.span(ends[0])[0], packed.coding.span(ends[1])[1]), ranges)
    first = build.writer.argument(f"{column.name}_first", each(lambda span: span[0], spans))
    counts = each(lambda span: max(0, span[1] - span[0]), spans)
    span = f"({first}, {build.writer.argument(f'{column.name}_count', counts)})"
    build.scan.skip_segments_outside(column, each(lambda span, count: [span] if count else [], spans, counts))
    label = f"{column.name} in this device's range"
    build.add_stage(Stage(column, packed.planes[0].width, max(counts) / packed.coding.codes, label, span))
    return True
