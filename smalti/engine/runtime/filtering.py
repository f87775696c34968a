"""Applies a predicate to a pipeline."""

from collections.abc import Iterable

from smalti.engine.codegen.pipeline import Pipeline
from smalti.engine.plan.describe import describe
from smalti.engine.plan.expressions import Call, Column, Expression, Op, all_of, columns_in, conjuncts
from smalti.engine.runtime.host_calls import settle
from smalti.engine.runtime.run import Run
from smalti.engine.runtime.trace import StagedFilter

# In a table of fewer rows, a list of values is a bitmap even if they happen to be neighbours, so that other
# values need no other kernel.
_FEW_ROWS = 2**21


def filter_rows(run: Run, pipeline: Pipeline, predicate: Expression, keep: Iterable[Column]) -> Pipeline:
    """Terms that compare a stored column with constants become stages; the others are tested row by row."""
    terms = conjuncts(predicate)
    allowed, others = run.estimates.in_code_space(terms)
    for column, spans in allowed.items():
        staged = [term for term in terms if term not in others and columns_in(term) == [column]]
        as_list = pipeline.source_rows < _FEW_ROWS and any(map(_lists_values, staged))
        if stage := pipeline.keep_codes(column, spans, describe(all_of(staged)), as_list):
            terms = [term for term in terms if term not in staged]
            run.trace.filters.append(StagedFilter(pipeline, stage, staged, list(spans), stage.share))
    run.trace.row_filters += terms
    for index, term in enumerate(terms):
        pipeline = settle(run, pipeline, [term], [*keep, *columns_in(*terms[index:])])
        pipeline.require(pipeline.holds(term), run.estimates.selectivity(term))
        pipeline.notes.append(f"filter: {describe(term)}")
    return pipeline


def _lists_values(term: Expression) -> bool:
    return isinstance(term, Call) and term.op in (Op.IN, Op.OR)
