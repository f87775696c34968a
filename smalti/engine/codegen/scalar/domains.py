"""Moving values between domains: to another width, or to the codes of another dictionary."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import accumulate

import numpy as np
import pyarrow as pa

from smalti.engine.codegen.scalar.values import NEVER, in_width, least_of, valid_where
from smalti.engine.codegen.value import Value
from smalti.engine.codegen.writer import KernelWriter
from smalti.engine.storage import compute as pc
from smalti.engine.storage.dictionary import Dictionary, code_dtype, merge
from smalti.engine.storage.domain import Domain


class _Concatenation(Dictionary):
    """Dictionaries end to end, which spares sorting the large ones among them."""

    def __init__(self, parts: list[Dictionary]) -> None:
        super().__init__(pa.concat_arrays([part.texts for part in parts]))
        self.starts = dict(zip(parts, accumulate(map(len, parts), initial=0), strict=False))


def dictionary_of(value: Value) -> Dictionary:
    assert value.domain.dictionary is not None
    return value.domain.dictionary


def common_domain(domains: Iterable[Domain]) -> Domain:
    """A domain that holds all of these. It has the first one's type; its dictionary may be unordered."""
    parts = list(domains)
    low, high = min(part.low for part in parts), max(part.high for part in parts)
    common = replace(parts[0], low=low, high=high, nullable=any(part.nullable for part in parts))
    dictionaries = list(dict.fromkeys(part.dictionary for part in parts if part.dictionary is not None))
    if len(dictionaries) < 2:
        return common
    merged = (
        merge(dictionaries)[0] if all(each.small for each in dictionaries) else _Concatenation(dictionaries)
    )
    return replace(common, low=0, high=len(merged) - 1, dictionary=merged)


def convert(writer: KernelWriter, value: Value, domain: Domain) -> Value:
    """A value in the form of a domain that holds it. The result is nullable only if the value is."""
    source, target = value.domain.dictionary, domain.dictionary
    if value.valid == NEVER:
        code = least_of(writer, domain).code
    elif source is target or target is None:
        code = in_width(writer, value, domain.wide)
    elif isinstance(target, _Concatenation) and source in target.starts:
        code = f"{value.code} + {writer.argument('first_code', target.starts[source])}"
    else:
        code = recode(writer, value, target).code
    return Value(writer.let("converted", code), replace(domain, nullable=value.domain.nullable), value.valid)


def look_up(writer: KernelWriter, hint: str, table: np.ndarray, index: Value) -> str:
    """A variable for a table's entry, as an int64 or a float64."""
    floating = table.dtype.kind == "f"
    if index.domain.size == 1:
        return writer.argument(hint, (float if floating else int)(table[index.domain.low]))
    entry = f"{writer.table(f'{hint}_table', table)}[{index.code}]"
    return writer.let(hint, entry if floating else f"np.int64({entry})")


def translate(writer: KernelWriter, value: Value, codes: np.ndarray, dictionary: Dictionary) -> Value:
    """The text value whose code in `dictionary` is `codes[value]`."""
    reached = codes[value.domain.low : value.domain.high + 1]
    domain = Domain(value.domain.type, int(reached.min()), int(reached.max()), dictionary=dictionary)
    return valid_where(writer, Value(look_up(writer, "code", codes, value), domain), value.valid)


def ordered(writer: KernelWriter, value: Value) -> Value:
    """A text value as codes of an ordered dictionary. Other values pass through."""
    dictionary = value.domain.dictionary
    if dictionary is None or dictionary.ordered:
        return value
    ranked, codes = dictionary.ranked
    return translate(writer, value, codes, ranked)


def recode(writer: KernelWriter, value: Value, dictionary: Dictionary) -> Value:
    """A text value as codes of an ordered dictionary. A text that is not there gets `len(dictionary)`."""
    missing, source, code = len(dictionary), dictionary_of(value), value.code
    if source is not dictionary:
        codes = pc.index_in(source.texts, dictionary.texts).fill_null(missing).to_numpy()
        code = look_up(writer, "code", codes.astype(code_dtype(missing + 1)), value)
    return Value(code, replace(value.domain, low=0, high=missing, dictionary=dictionary), value.valid)
