"""Converts between Arrow arrays and lists of values held as `Kind` says."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from smalti.engine.types import HUGEINT, Kind, SqlType

_DECIMAL_BYTES = 16


def held_values(array: pa.Array) -> list[Any]:
    type = array.type
    if pa.types.is_decimal128(type):
        words = array.view(pa.binary(_DECIMAL_BYTES)).to_pylist()
        return [None if word is None else int.from_bytes(word, "little", signed=True) for word in words]
    if pa.types.is_boolean(type):
        return array.cast(pa.int8()).to_pylist()
    if pa.types.is_temporal(type):
        return array.view(pa.type_for_alias(f"int{type.bit_width}")).to_pylist()
    return array.to_pylist()


def arrow_type(type: SqlType) -> pa.DataType:
    return pa.large_string() if type.kind is Kind.TEXT else type.to_arrow()


def array_of(values: Sequence[Any], type: SqlType) -> pa.Array:
    """Integers that have outgrown their type make a HUGEINT array."""
    if type.kind is Kind.INTEGER:
        low, high = type.limits
        type = type if all(value is None or low <= value <= high for value in values) else HUGEINT
    if type.kind is Kind.DECIMAL or type.bits == HUGEINT.bits:
        words = [None if v is None else v.to_bytes(_DECIMAL_BYTES, "little", signed=True) for v in values]
        return pa.array(words, pa.binary(_DECIMAL_BYTES)).view(type.to_arrow())
    if type.kind is Kind.BOOLEAN:
        return pa.array(values, pa.int8()).cast(pa.bool_())
    return pa.array(values, arrow_type(type))
