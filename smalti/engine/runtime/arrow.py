"""Fields on the host as Arrow arrays."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pyarrow as pa

from smalti.engine.codegen.fields import field_dtype
from smalti.engine.storage.domain import Domain
from smalti.engine.storage.pieces import integer_extremes
from smalti.engine.types import BIGINT, HUGEINT, MAX_PRECISION, Kind, SqlType, decimal
from smalti.errors import QueryError

# Takes a field's values and validity, and the rows wanted of it. The result shares no memory with them.
Converter = Callable[[np.ndarray, np.ndarray | None, np.ndarray | slice], pa.Array]

_STRING_BYTES = 2**31 - 1
_POOLED_ROWS = 2**14
_WORD = np.dtype(np.int64)


def converter(domain: Domain, type: SqlType, large_text: bool = False) -> Converter:
    """All choices are made here, once, since a small result's time is mostly Python's."""
    if domain.dictionary is not None:
        texts = domain.dictionary.texts
        if domain.dictionary.small and not large_text and texts.nbytes < 2**16:
            texts = texts.cast(pa.string())
        codes = partial(_fixed_width, pa.from_numpy_dtype(field_dtype(domain)), field_dtype(domain))
        return partial(_texts, texts, codes, large_text)
    if domain.floating or (type.limits[0] <= domain.low and domain.high <= type.limits[1]):
        return _numbers(domain, type)
    return partial(_widened_if_need_be, domain, type)


def _numbers(domain: Domain, type: SqlType) -> Converter:
    arrow = type.to_arrow()
    if pa.types.is_decimal(arrow):
        return partial(_decimals, arrow, domain.wide)
    if type.kind is Kind.BOOLEAN:
        return lambda values, valid, rows: _array(arrow, _bits(values[rows]), valid, rows, len(values[rows]))
    letter = "f" if domain.floating else "i" if type.signed else "u"
    plain = partial(_fixed_width, arrow, np.dtype(f"{letter}{arrow.byte_width}"))
    return (lambda values, valid, rows: plain(values[::2], valid, rows)) if domain.wide else plain


def _pooled(count: int, dtype: np.dtype) -> np.ndarray:
    """Arrow's pool reuses large blocks, which NumPy would have the system map and clear again."""
    if count < _POOLED_ROWS:
        return np.empty(count, dtype)
    return np.frombuffer(pa.allocate_buffer(count * dtype.itemsize), dtype)


def _bits(flags: np.ndarray) -> np.ndarray:
    return np.packbits(flags, bitorder="little")


def _array(
    type: pa.DataType, data: np.ndarray, valid: np.ndarray | None, rows: np.ndarray | slice, length: int
) -> pa.Array:
    nulls = None if valid is None else pa.py_buffer(_bits(valid[rows]))
    return pa.Array.from_buffers(type, length, [nulls, pa.py_buffer(data)])


def _fixed_width(
    type: pa.DataType, dtype: np.dtype, values: np.ndarray, valid: np.ndarray | None, rows: np.ndarray | slice
) -> pa.Array:
    wanted = values[rows]
    data = _pooled(len(wanted), dtype)
    data[:] = wanted
    return _array(type, data, valid, rows, len(data))


def _decimals(
    type: pa.DataType, wide: bool, values: np.ndarray, valid: np.ndarray | None, rows: np.ndarray | slice
) -> pa.Array:
    if wide:
        words = values.reshape(-1, 2)[rows].copy()
    else:
        low = values[rows]
        words = _pooled(2 * len(low), _WORD).reshape(-1, 2)
        words[:, 0] = low
        words[:, 1] = low >> 63
    return _array(type, words.ravel(), valid, rows, len(words))


def _texts(
    texts: pa.Array,
    codes: Converter,
    large: bool,
    values: np.ndarray,
    valid: np.ndarray | None,
    rows: np.ndarray | slice,
) -> pa.Array:
    indices = codes(values, valid, rows)
    if pa.types.is_string(texts.type) and len(indices) < 2**15:
        return texts.take(indices)
    taken = texts.cast(pa.large_string()).take(indices)
    return taken if large or taken.nbytes > _STRING_BYTES else taken.cast(pa.string())


def _widened_if_need_be(
    domain: Domain, type: SqlType, values: np.ndarray, valid: np.ndarray | None, rows: np.ndarray | slice
) -> pa.Array:
    """Arithmetic never wraps, so a value may have outgrown its type. The column then gets a wider one."""
    words = values.reshape(-1, 1 + domain.wide)[rows]
    extremes = integer_extremes(words if valid is None else words[valid[rows] != 0])
    wider = [decimal(MAX_PRECISION, type.scale)] if type.kind is Kind.DECIMAL else [BIGINT, HUGEINT]
    for candidate in (type, *wider) if type.kind in (Kind.INTEGER, Kind.DECIMAL) else (type,):
        if all(candidate.limits[0] <= extreme <= candidate.limits[1] for extreme in extremes):
            return _numbers(domain, candidate)(values, valid, rows)
    raise QueryError(f"a value of the result is out of range for {type}")
