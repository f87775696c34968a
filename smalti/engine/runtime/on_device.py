"""Runs a query whose result stays on the GPU, as CuPy arrays."""

from typing import Any

import numpy as np

from smalti.engine.codegen.fields import Field
from smalti.engine.plan.expressions import Column
from smalti.engine.plan.nodes import Query
from smalti.engine.runtime.deliver import lined_up, result_columns, run_to_last_sort
from smalti.engine.runtime.exchange import gather_on_first
from smalti.engine.runtime.run import Run
from smalti.engine.runtime.sorting import sort_on_devices
from smalti.engine.types import BIGINT, Kind
from smalti.errors import DeviceError, QueryError


def deliver_on_device(run: Run, query: Query) -> dict[str, Any]:
    device, outputs = run.devices[0], result_columns(query)
    if device.kind != "gpu":
        raise DeviceError("CuPy results need a GPU, and this connection has none")
    for column in outputs:
        if column.type.kind is Kind.TEXT or (column.type.kind is Kind.DECIMAL and column.type.scale):
            advice = "cast it to DOUBLE" if column.type.kind is Kind.DECIMAL else "leave it out"
            raise QueryError(f"CuPy has no type for {column.name}, which is {column.type}: {advice}")
    if len({column.name for column in outputs}) < len(outputs):
        raise QueryError("the columns of a CuPy result need different names")
    relation = sort_on_devices(run, run_to_last_sort(run, query, outputs, for_host=False))
    relation = gather_on_first(run, lined_up(run, relation, outputs, for_host=False))
    with device.active():
        arrays = {
            column.name: _copied(device.target.xp, relation.fields[column], column) for column in outputs
        }
    device.synchronise()
    return arrays


def _copied(xp: Any, field: Field, column: Column) -> Any:
    values, type = field.values[0], column.type
    if field.valid is not None and not field.valid[0].all():
        raise QueryError(f"{column.name} has NULLs, which a CuPy array cannot hold: use coalesce")
    if type.kind in (Kind.FLOAT, Kind.BOOLEAN):
        return values.astype(bool if type.kind is Kind.BOOLEAN else f"f{type.bits // 8}")
    if field.domain.wide:
        values, high = values[::2], values[1::2]
        if not type.signed and not high.any():
            return values.astype(np.uint64)
        if (high != values >> 63).any():
            raise QueryError(
                f"{column.name} has values beyond 64 bits, which CuPy cannot hold: cast it to DOUBLE"
            )
    least, most = type.limits
    fits = not len(values) or (least <= int(values.min()) and int(values.max()) <= most)
    if not fits or most > 2**64 or type.kind is Kind.DECIMAL:  # wider, if need be: arithmetic never wraps
        type = BIGINT
    return values.astype(f"{'i' if type.signed else 'u'}{type.to_arrow().byte_width}")
