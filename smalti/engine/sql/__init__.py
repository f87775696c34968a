"""From SQL text to a bound logical plan."""

from collections.abc import Mapping

from smalti.engine.plan.nodes import Query
from smalti.engine.sql.context import Context, Statement
from smalti.engine.sql.finish import finish
from smalti.engine.sql.limits import too_large
from smalti.engine.sql.literals import Parameters, bind_parameters
from smalti.engine.sql.parse import parse
from smalti.engine.sql.query import bind_query
from smalti.engine.sql.refusal import Refusal, located
from smalti.engine.sql.template import Template
from smalti.engine.storage.table import Table

__all__ = ["bind", "bind_template"]


def bind(text: str, parameters: Parameters, tables: Mapping[str, Table]) -> Query:
    """The plan of one query over some tables, which are keyed by casefolded name.

    Raises `QueryError` if the query is invalid, and `UnsupportedError` if it cannot be run.
    """
    return bind_template(text, parameters, tables).query


def bind_template(text: str, parameters: Parameters, tables: Mapping[str, Table]) -> Template:
    try:
        tree = parse(text)
        has_parameters = parameters is not None or any(mark in text for mark in "?$:")
        values = bind_parameters(tree, parameters) if has_parameters else {}
        statement = Statement(tables, values, bind_query)
        with located(tree):
            return Template(text, tree, statement, finish(bind_query(tree, Context(statement))))
    except Refusal as refusal:
        raise refusal.to_error(text) from None
    except RecursionError:  # the parser recurses on a few things that no limit counts, such as NOT NOT NOT
        raise too_large("it is nested too deeply").to_error(text) from None
