"""Rows that a stage is still working on, and the exchanges that end it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from smalti.distributed.stages import Input, Origin, Place, Route, Stage
from smalti.engine.plan.expressions import TRUE, Column, Expression
from smalti.engine.plan.nodes import Compute, Node, Query, Scan, columns_of
from smalti.engine.result import distinct_names
from smalti.engine.runtime.buffers import in_order_of_making

Keys = tuple[Expression, ...]


@dataclass(frozen=True)
class Flow:
    """An open fragment. If `split`, each row is on one worker; otherwise any worker can make them all."""

    node: Node
    split: bool
    hashed_by: tuple[Keys, ...] = ()  # each of these says on which worker a row is
    once: bool = False  # it must run only once: two runs may differ, or it is a lot of work to repeat


def gather(flow: Flow, origin: Origin, columns: Iterable[Column], ordered: bool = True) -> Flow:
    """All the rows, for every task that reads them."""
    return Flow(_send(flow, origin, columns, Route.ALL, (), ordered), split=False)


def repeatable(flow: Flow, origin: Origin, columns: Iterable[Column]) -> Flow:
    """The same rows in the same places, in a form that several tasks may evaluate."""
    if not flow.once:
        return flow
    if not flow.split:
        return gather(flow, origin, columns)
    return Flow(_send(flow, origin, columns, Route.OWN, (), True), True, flow.hashed_by)


def shuffle(flow: Flow, origin: Origin, columns: Iterable[Column], keys: Keys) -> Flow:
    """Each row on the worker that its keys' values hash to. With no keys, that is the first."""
    if keys in flow.hashed_by:
        return flow
    return Flow(_send(flow, origin, columns, Route.BY_KEY, keys, not keys), True, (keys,) if keys else ())


def _send(
    flow: Flow,
    origin: Origin,
    columns: Iterable[Column],
    route: Route,
    keys: Sequence[Expression],
    ordered: bool,
) -> Node:
    """End the flow's stage, and begin another by reading its rows."""
    sent = in_order_of_making(set(columns).intersection(columns_of(flow.node)))
    values: list[Expression] = list(dict.fromkeys([*sent, *keys])) or [TRUE]  # Arrow needs a column
    names = distinct_names([each.name if isinstance(each, Column) else "key" for each in values])
    stage = Stage(
        Query(flow.node, tuple(zip(names, values, strict=True)), ordered),
        Place.EVERY_WORKER if flow.split else Place.ONE_WORKER,
        origin,
        tuple(map(values.index, keys)) if route is Route.BY_KEY else None,
    )
    # A scan's columns are named as in its table, where no two may share a name.
    read = [
        own if own.name == name else Column(name, own.type) for own, name in zip(sent, names, strict=False)
    ]
    table: Any = Input(stage, route, tuple((column.name, column.type) for column in read))
    renamed = tuple((own, column) for own, column in zip(sent, read, strict=True) if own is not column)
    scan = Scan(table, tuple(read))
    return Compute(scan, renamed) if renamed else scan
