"""Moves a predicate on one column into the space of its codes, so that a filter never decodes."""

from collections.abc import Iterable
from functools import reduce

import numpy as np

from smalti.engine.codegen.scalar import fold
from smalti.engine.plan.expressions import Call, Column, Expression, Op
from smalti.engine.storage.packed import PackedColumn

Spans = list[tuple[int, int]]  # ascending, separate runs of codes, each as (start, stop)


def union(spans: Iterable[tuple[int, int]]) -> Spans:
    merged: Spans = []
    for start, stop in sorted(span for span in spans if span[0] < span[1]):
        if merged and start <= merged[-1][1]:
            merged[-1] = merged[-1][0], max(stop, merged[-1][1])
        else:
            merged.append((start, stop))
    return merged


def complement(spans: Spans, end: int) -> Spans:
    edges = [0, *(edge for span in spans for edge in span), end]
    return [(start, stop) for start, stop in zip(edges[::2], edges[1::2], strict=True) if start < stop]


def intersection(left: Spans, right: Spans) -> Spans:
    end = max((spans[-1][1] for spans in (left, right) if spans), default=0)
    return complement(union(complement(left, end) + complement(right, end)), end)


def share_within(packed: PackedColumn, spans: Spans) -> float:
    """The estimated share of rows whose code is in the spans."""
    if not spans or not packed.rows:
        return 0.0
    sampled = sum(stop - start for start, stop in packed.sample.searchsorted(spans).tolist())
    if sampled >= 8 or len(packed.sample) == packed.rows:
        return sampled / len(packed.sample)
    return min(sum(stop - start for start, stop in spans) / packed.coding.codes, 8 / len(packed.sample))


def segments_within(packed: PackedColumn, spans: Spans) -> np.ndarray:
    """For each segment, whether its least and greatest code leave room for a code in the spans."""
    starts, stops = np.array([*spans, (2**63 - 1, 2**63 - 1)], np.int64).T
    least, greatest = packed.segment_bounds.T
    return starts[stops.searchsorted(least, "right")] <= greatest


def matching_codes(predicate: Expression, packed: PackedColumn) -> Spans | None:
    """The codes for which a predicate on one column is true, if it only compares it with constants."""
    verdict = _verdict(predicate, packed) if packed.comparable else None
    return None if verdict is None else verdict[0]


def _verdict(predicate: Expression, packed: PackedColumn) -> tuple[Spans, Spans] | None:
    """Where the predicate is true and where it is false. Elsewhere it is NULL."""
    coding = packed.coding
    if isinstance(predicate, Column):
        true = union([coding.span(1)])
        return true, complement(true, coding.null_code)
    if not isinstance(predicate, Call):
        return None
    op, arguments = predicate.op, predicate.arguments
    if op in (Op.AND, Op.OR, Op.NOT):
        verdicts = [verdict for argument in arguments if (verdict := _verdict(argument, packed))]
        if len(verdicts) < len(arguments):
            return None
        trues, falses = zip(*verdicts, strict=True)
        if op is Op.NOT:
            return falses[0], trues[0]
        if op is Op.AND:
            return reduce(intersection, trues), union(span for spans in falses for span in spans)
        return union(span for spans in trues for span in spans), reduce(intersection, falses)
    if op is Op.IS_NULL and isinstance(arguments[0], Column):
        return union([(coding.null_code, coding.codes)]), [(0, coding.null_code)]
    if op not in (Op.EQUAL, Op.NOT_EQUAL, Op.LESS, Op.LESS_EQUAL, Op.IN):
        return None
    column_first = isinstance(arguments[0], Column)
    if not column_first and (op is Op.IN or not isinstance(arguments[1], Column)):
        return None
    spans = []
    for constant in map(fold, arguments[1:] if column_first else arguments[:1]):
        if constant is None or not isinstance(constant.value, int | str):
            return None
        spans.append(coding.span(constant.value))
    below, above = spans[0]
    if op is Op.LESS:
        spans = [(0, below) if column_first else (above, coding.null_code)]
    elif op is Op.LESS_EQUAL:
        spans = [(0, above) if column_first else (below, coding.null_code)]
    true = union(spans)
    false = complement(true, coding.null_code)
    return (false, true) if op is Op.NOT_EQUAL else (true, false)
