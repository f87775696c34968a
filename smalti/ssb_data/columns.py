"""The rules of the generated columns. Each class is a run of rows, with a method for each column."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from smalti.ssb_data import words
from smalti.ssb_data.dates import ORDER_DAYS, date_table
from smalti.ssb_data.draws import MOST_LINES, draw, replace_with_prices, spread, sum_draws

_LONGEST_ADDRESS = 24
_LINE_COUNTS = "lineorder lines"


@dataclass(frozen=True)
class Sizes:
    customers: int
    suppliers: int
    parts: int
    orders: int

    @classmethod
    def at(cls, scale_factor: float) -> "Sizes":
        part_scale = 1 + math.floor(math.log2(scale_factor)) if scale_factor >= 1 else scale_factor
        counts = 30_000 * scale_factor, 2_000 * scale_factor, 200_000 * part_scale, 1_500_000 * scale_factor
        return cls(*(max(1, round(count)) for count in counts))


def _coded(codes: np.ndarray, texts: Sequence[str]) -> pa.DictionaryArray:
    return pa.DictionaryArray.from_arrays(codes, pa.array(texts, pa.string()), safe=False)


def _digits(numbers: np.ndarray) -> pa.Array:
    return pa.array(numbers).cast(pa.string())


@dataclass
class Rows:
    table: str
    first: int
    count: int

    def _draw(self, name: str, low: int, high: int) -> np.ndarray:
        return draw(f"{self.table} {name}", self.first, self.count, low, high)

    def _code(self, name: str, texts: Sequence[str]) -> np.ndarray:
        return self._draw(name, 0, len(texts) - 1)

    def _pick(self, name: str, texts: Sequence[str]) -> pa.Array:
        return _coded(self._code(name, texts), texts)

    def _pick_group(self, name: str, members: Sequence[str], groups: Sequence[str]) -> pa.Array:
        """The group of the member that `_pick` gives, where each group is an equal run of members."""
        return _coded(self._code(name, members) // (len(members) // len(groups)), groups)

    def _key(self) -> np.ndarray:
        return np.arange(self.first + 1, self.first + self.count + 1, dtype=np.int32)


class Businesses(Rows):
    """Customers or suppliers."""

    custkey = suppkey = Rows._key

    def name(self) -> pa.Array:
        return pc.binary_join_element_wise(
            self.table.title(), pc.ascii_lpad(_digits(self._key()), 9, "0"), "#"
        )

    def address(self) -> pa.Array:
        alphabet = np.frombuffer(words.ADDRESS_CHARACTERS, np.uint8)
        first, count = self.first * _LONGEST_ADDRESS, self.count * _LONGEST_ADDRESS
        characters = alphabet[draw(f"{self.table} address", first, count, 0, len(alphabet) - 1)]
        lengths = self._draw("address length", 6, _LONGEST_ADDRESS)
        kept = characters[(np.arange(_LONGEST_ADDRESS) < lengths[:, None]).ravel()]
        offsets = np.append(0, lengths).cumsum(dtype=np.int32)
        return pa.StringArray.from_buffers(self.count, pa.py_buffer(offsets), pa.py_buffer(kept))

    def city(self) -> pa.Array:
        return self._pick("city", words.CITIES)

    def nation(self) -> pa.Array:
        return self._pick_group("city", words.CITIES, words.NATIONS)

    def region(self) -> pa.Array:
        regions = np.array([words.REGIONS.index(name) for name in words.REGION_OF_NATION.values()], np.int32)
        return _coded(regions[self._nation_number()], words.REGIONS)

    def phone(self) -> pa.Array:
        groups = (
            10 + self._nation_number(),
            self._draw("area", 100, 999),
            self._draw("exchange", 100, 999),
            self._draw("line", 1000, 9999),
        )
        return pc.binary_join_element_wise(*map(_digits, groups), "-")

    def mktsegment(self) -> pa.Array:
        return self._pick("segment", words.MARKET_SEGMENTS)

    def _nation_number(self) -> np.ndarray:
        return self.nation().indices.to_numpy()


class Parts(Rows):
    partkey = Rows._key

    def name(self) -> pa.Array:
        """Two colours that differ from each other and from the part's own."""
        colors = len(words.COLORS)
        own = self._code("color", words.COLORS)
        first_step, second_step = self._draw("name 1", 1, colors - 1), self._draw("name 2", 1, colors - 2)
        second_step += second_step >= first_step
        return _coded((own + first_step) % colors * colors + (own + second_step) % colors, words.COLOR_PAIRS)

    def mfgr(self) -> pa.Array:
        return self._pick_group("brand", words.BRANDS, words.MANUFACTURERS)

    def category(self) -> pa.Array:
        return self._pick_group("brand", words.BRANDS, words.CATEGORIES)

    def brand1(self) -> pa.Array:
        return self._pick("brand", words.BRANDS)

    def color(self) -> pa.Array:
        return self._pick("color", words.COLORS)

    def type(self) -> pa.Array:
        return self._pick("type", words.PART_TYPES)

    def size(self) -> np.ndarray:
        return self._draw("size", 1, 50)

    def container(self) -> pa.Array:
        return self._pick("container", words.CONTAINERS)


def count_lines(orders: int, block: int) -> np.ndarray:
    """How many lines each `block` orders have."""
    return sum_draws(_LINE_COUNTS, orders, block, 1, MOST_LINES)


@dataclass
class Lines(Rows):
    """All the lines of a run of orders. Arithmetic is in place, and stays within 32 bits."""

    orders: Rows
    sizes: Sizes

    def orderkey(self) -> np.ndarray:
        numbers = np.arange(self.orders.first + 1, self.orders.first + self.orders.count + 1)
        return np.repeat(numbers // 8 * 32 + numbers % 8, self._line_counts())

    def linenumber(self) -> np.ndarray:
        return np.arange(1, self.count + 1, dtype=np.int32) - self._on_each_line(self._first_lines())

    def custkey(self) -> np.ndarray:
        """Every third customer never orders."""
        keys = self.orders._draw("customer", 1, self.sizes.customers)
        keys += keys // 3 * 3 == keys
        keys[keys > self.sizes.customers] -= 2
        return self._on_each_line(keys)

    def partkey(self) -> np.ndarray:
        return self._draw("part", 1, self.sizes.parts)

    def suppkey(self) -> np.ndarray:
        return self._draw("supplier", 1, self.sizes.suppliers)

    def orderdate(self) -> np.ndarray:
        return self._on_each_line(_date_keys(self._order_days()))

    def orderpriority(self) -> pa.Array:
        codes = self.orders._code("priority", words.ORDER_PRIORITIES)
        return _coded(self._on_each_line(codes), words.ORDER_PRIORITIES)

    def shippriority(self) -> np.ndarray:
        return np.zeros(self.count, np.int32)

    def quantity(self) -> np.ndarray:
        return self._draw("quantity", 1, 50)

    def extendedprice(self) -> np.ndarray:
        prices = replace_with_prices(self.partkey())
        prices *= self.quantity()
        return prices

    def ordtotalprice(self) -> np.ndarray:
        taxed = _percent(self.revenue(), self.tax() + 100)
        return self._on_each_line(np.add.reduceat(taxed, self._first_lines()))

    def discount(self) -> np.ndarray:
        return self._draw("discount", 0, 10)

    def revenue(self) -> np.ndarray:
        discounts = self.discount()
        return _percent(self.extendedprice(), np.subtract(100, discounts, out=discounts))

    def supplycost(self) -> np.ndarray:
        return _percent(replace_with_prices(self.partkey()), 60)

    def tax(self) -> np.ndarray:
        return self._draw("tax", 0, 8)

    def commitdate(self) -> np.ndarray:
        return _date_keys(self._on_each_line(self._order_days()) + self._draw("commit", 30, 90))

    def shipmode(self) -> pa.Array:
        return self._pick("ship mode", words.SHIP_MODES)

    def _line_counts(self) -> np.ndarray:
        return draw(_LINE_COUNTS, self.orders.first, self.orders.count, 1, MOST_LINES)

    def _first_lines(self) -> np.ndarray:
        counts = self._line_counts()
        return counts.cumsum() - counts

    def _on_each_line(self, order_values: np.ndarray) -> np.ndarray:
        return spread(order_values, self._line_counts(), self.count)

    def _order_days(self) -> np.ndarray:
        return self.orders._draw("day", 0, ORDER_DAYS - 1)


def _date_keys(days: np.ndarray) -> np.ndarray:
    return date_table()["d_datekey"].to_numpy().take(days)


def _percent(cents: np.ndarray, percentages: np.ndarray | int) -> np.ndarray:
    cents *= percentages
    cents //= 100
    return cents
