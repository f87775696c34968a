"""Applies a predicate to a pipeline."""

from collections.abc import Iterable

from smalti.engine.codegen.pipeline import Pipeline
from smalti.engine.plan.describe import describe
from smalti.engine.plan.expressions import Column, Expression, all_of, columns_in, conjuncts
from smalti.engine.runtime.host_calls import settle
from smalti.engine.runtime.run import Run


def filter_rows(run: Run, pipeline: Pipeline, predicate: Expression, keep: Iterable[Column]) -> Pipeline:
    """Terms that compare a stored column with constants become stages; the others are tested row by row."""
    terms = conjuncts(predicate)
    allowed, others = run.estimates.in_code_space(terms)
    for column, spans in allowed.items():
        staged = [term for term in terms if term not in others and columns_in(term) == [column]]
        if pipeline.keep_codes(column, spans, describe(all_of(staged))):
            terms = [term for term in terms if term not in staged]
    for index, term in enumerate(terms):
        pipeline = settle(run, pipeline, [term], [*keep, *columns_in(*terms[index:])])
        pipeline.require(pipeline.holds(term), run.estimates.selectivity(term))
        pipeline.notes.append(f"filter: {describe(term)}")
    return pipeline
