"""Random Arrow tables, in every type and layout that the engine reads."""

import datetime
import math
from decimal import Decimal
from itertools import pairwise

import pyarrow as pa

from fuzz.terms import FAMILIES, Relation, Term

WORDS = [
    *("", " ", "a", "A", "ab", "abc", "b", "Ba", "a b", " pad ", "a%", "a_c", "it's", "x,y,z", "\\"),
    *("é", "Écru", "naïve", "日本語", "ж", "🙂ok", "0", "7", "-12", "3.5", "1e2", "true", "2020-02-29"),
    "a text of more than twelve bytes",
    "a text of more than twelve bytes, and then some",
]
INTEGER_TYPES = [pa.type_for_alias(f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64)]
_DECIMAL_SHAPES = [(3, 1), (4, 0), (5, 5), (9, 2), (15, 2), (18, 4), (19, 0), (25, 6), (38, 0), (38, 10)]
_ODD_FLOATS = [math.nan, math.inf, -math.inf, -0.0, 0.0, 1e30, -1e-30, 0.1]
_EPOCH = datetime.datetime(1970, 1, 1)
_DAY = 86_400 * 10**6


def random_tables(random):
    """Arrow tables by name, and a relation that describes each."""
    sizes = [
        random.choice([1023, 1024, 1025, 2048, 5000, random.randint(100, 3000), random.randint(100, 3000)]),
        random.choice([31, 32, 33, 1100, random.randint(20, 400), random.randint(20, 400)]),
        random.randint(5, 40),
        random.choice([0, 1, 2, 3, 7, 12]),
    ]
    if random.random() < 0.04:  # statistics now come from a sample
        sizes[0] = random.randint(17_000, 19_000)
    step, first = random.choice([(1, 0), (1, 0), (1, 1), (1, -5), (7, 19920101), (2**33, -(2**40))])
    tables, relations = {}, []
    for number, rows in enumerate(sizes):
        keys = [first + step * n for n in range(max(rows, 8))]
        drawn = {"id": _unique_key(random, keys[:rows])}
        for name in ("j", "k"):
            known = [first + step * n for n in range(random.choice([3, 10, 40, *sizes[:3]]))]
            drawn[name] = _spread(random, known, rows), _integer_type(random, known), "integer"
        for index, family in enumerate([*FAMILIES, "integer", "text", random.choice(FAMILIES)]):
            values, type = _POOLS[family](random, rows)
            drawn[f"{family[:3]}{number}_{index}"] = _spread(random, values, rows), type, family
        name = f"t{number}"
        tables[name] = pa.table({column: _lay_out(random, *each[:2]) for column, each in drawn.items()})
        relations.append(Relation(name, tuple(_term(random, c, *each) for c, each in drawn.items()), rows))
    return tables, relations


def _term(random, name, values, type, family):
    present = [value for value in values if value is not None]
    digits = 0
    if family in ("integer", "decimal", "float"):
        digits = len(str(int(max((abs(value) for value in present if math.isfinite(value)), default=0))))
    samples = tuple(random.sample(present, min(len(present), 8)))
    scale = type.scale if family == "decimal" else 0
    modest = family == "decimal" and type.precision <= 25
    return Term(name, family, digits, scale, samples, name in ("id", "j", "k"), name == "id", modest)


def _unique_key(random, keys):
    if random.random() < 0.4:
        random.shuffle(keys)
    return keys, _integer_type(random, keys), "integer"


def _limits(type):
    signed = pa.types.is_signed_integer(type)
    return -signed * 2 ** (type.bit_width - 1), 2 ** (type.bit_width - signed) - 1


def _integer_type(random, values):
    low, high = min(values, default=0), max(values, default=0)
    return random.choice(
        [each for each in INTEGER_TYPES if _limits(each)[0] <= low <= high <= _limits(each)[1]]
    )


def _spread(random, pool, rows):
    """Rows drawn from a pool: evenly, mostly one value, or in order, and with some share of NULLs."""
    values = random.sample(pool, rows) if len(pool) >= rows else random.choices(pool, k=rows)
    shape = random.random()
    if shape < 0.15 and len(pool) < 4096:
        values = [pool[0] if random.random() < 0.6 else value for value in values]
    elif shape < 0.3:
        values.sort()
    share = random.choices([0, 0.02, 0.15, 0.7, 1], [40, 20, 30, 7, 3])[0]
    if share and random.random() < 0.1:
        return [None if row < share * rows else value for row, value in enumerate(values)]
    return [None if random.random() < share else value for value in values]


def _pool_size(random, rows):
    return random.choice([1, 3, 10, 10, 60, rows + 1])


def _whole_numbers(random, rows, least, greatest):
    low, high = random.choice(
        [
            (0, 9),
            (-20, 20),
            (0, 100),
            (-(10**4), 10**4),
            (0, 10**7),
            (least, greatest),
            (least, greatest),
            random.choice([(least, least + 40), (greatest - 40, greatest)]),
        ]
    )
    low, high = max(low, least), min(high, greatest)
    return [low, high, *(random.randint(low, high) for _ in range(_pool_size(random, rows)))]


def _integers(random, rows):
    type = random.choice(INTEGER_TYPES)
    return _whole_numbers(random, rows, *_limits(type)), type


def _decimals(random, rows):
    precision, scale = random.choice(_DECIMAL_SHAPES)
    units = _whole_numbers(random, rows, 1 - 10**precision, 10**precision - 1)
    return [Decimal(f"{n}e-{scale}") for n in units], pa.decimal128(precision, scale)


def _floats(random, rows):
    values = [random.randint(-400, 400) / 8 for _ in range(_pool_size(random, rows))]
    if random.random() < 0.3:
        values += random.sample(_ODD_FLOATS, 4)
    return values, random.choice([pa.float32(), pa.float64(), pa.float64()])


def _booleans(random, rows):
    return random.choice([[False, True]] * 6 + [[False], [True]]), pa.bool_()


def _days(random, rows):
    low, high = random.choice([(18250, 18330), (18250, 18330), (-40, 40), (8000, 20000), (-60000, 60000)])
    return [random.randint(low, high) for _ in range(_pool_size(random, rows))]


def _dates(random, rows):
    days = [_EPOCH.date() + datetime.timedelta(day) for day in _days(random, rows)]
    days += [datetime.date.min, datetime.date.max] * (random.random() < 0.1)
    return days, random.choice([pa.date32(), pa.date32(), pa.date32(), pa.date64()])


def _timestamps(random, rows):
    unit, tick = random.choice([("us", 1), ("us", 1), ("us", _DAY), ("ms", 1000), ("s", 10**6), ("ns", 1)])
    moments = [day * _DAY + random.randrange(0, _DAY, tick) for day in _days(random, rows)]
    zone = "UTC" if unit == "us" and random.random() < 0.15 else None
    return [_EPOCH + datetime.timedelta(microseconds=n) for n in moments], pa.timestamp(unit, zone)


def _texts(random, rows):
    count = rows + 1 if rows > 4096 else _pool_size(random, rows)
    if count <= 10:
        return random.sample(WORDS, 2 * count), pa.string()
    return [f"{random.choice(WORDS)}{n}{random.choice(WORDS)}" for n in range(count)], pa.string()


_POOLS = {
    "integer": _integers,
    "decimal": _decimals,
    "float": _floats,
    "boolean": _booleans,
    "date": _dates,
    "timestamp": _timestamps,
    "text": _texts,
}


def _lay_out(random, values, type):
    """The values as chunks that may be empty, sliced or dictionary-encoded."""
    encoded = random.random() < (0.3 if type == pa.string() else 0.04) and not pa.types.is_floating(type)
    if type == pa.string():
        type = random.choice([pa.string(), pa.large_string(), pa.string() if encoded else pa.string_view()])

    nulls = random.choice(["mask", "encode"])

    def array(part):
        lead = part[-random.randint(1, 11) :] if random.random() < 0.3 else []
        whole = pa.array(lead + part, type)
        return (whole.dictionary_encode(nulls) if encoded else whole).slice(len(lead))

    cuts = sorted(random.randint(0, len(values)) for _ in range(random.choice([0, 0, 1, 3, 12])))
    spans = list(pairwise([0, *cuts, len(values)]))
    if random.random() < 0.5:
        return pa.chunked_array([array(values[start:stop]) for start, stop in spans])
    whole = array(values)
    return pa.chunked_array([whole[start:stop] for start, stop in spans])
