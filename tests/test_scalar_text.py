"""Text on codes, on bytes and on the host, against DuckDB."""

import random

import pyarrow as pa
import pytest
from test_scalar_exact import TINYINT, integers
from test_scalar_floats import doubles
from test_scalar_harness import Rows, call, same

from smalti.engine.codegen.scalar import evaluate_on_host, fold, recode
from smalti.engine.codegen.scalar.held import array_of, held_values
from smalti.engine.codegen.scalar.values import constant
from smalti.engine.codegen.writer import KernelWriter
from smalti.engine.plan.expressions import Literal, Op
from smalti.engine.storage import dictionary
from smalti.engine.types import BIGINT, BOOLEAN, DATE, DOUBLE, FLOAT, INTEGER, TEXT, TIMESTAMP, decimal
from smalti.errors import QueryError

ROWS = 400
ASCII = ["a", "b", "ab", "aab", "B", " ", "%", "_", "\\", "\n", "z", "@", "[", "`", "{", "abababab"]
UNICODE = [*ASCII, "é", "ß", "日本", "🙂"]


def texts(seed, pieces, most=9):
    generator = random.Random(seed)
    return [
        None if generator.random() < 0.05 else "".join(generator.choices(pieces, k=generator.randrange(most)))
        for _ in range(ROWS)
    ]


@pytest.fixture
def large(monkeypatch):
    """Every dictionary of the test's columns counts as large."""
    monkeypatch.setattr(dictionary, "SMALL_DICTIONARY", 8)


def like(text, pattern, escape=""):
    return call(Op.LIKE, BOOLEAN, text, pattern, escape)


def predicates(s):
    patterns = ["%ab%", "a%", "%b", "ab", "%", "%a%é%aab%", "a%ab%b", "%ababababa%", "_a%_", "%日_%"]
    return {
        "s = 'ab'": call(Op.EQUAL, BOOLEAN, s, "ab"),
        "s <> 'missing'": call(Op.NOT_EQUAL, BOOLEAN, s, "missing"),
        "s < 'ab'": call(Op.LESS, BOOLEAN, s, "ab"),
        "s <= 'ababababb'": call(Op.LESS_EQUAL, BOOLEAN, s, "ababababb"),
        "'ab' < s": call(Op.LESS, BOOLEAN, "ab", s),
        "'é' <= s": call(Op.LESS_EQUAL, BOOLEAN, "é", s),
        f"s in {('', 'no', *UNICODE[:7], 'é')}": call(Op.IN, BOOLEAN, s, "", "no", *UNICODE[:7], "é"),
        "length(s)": call(Op.LENGTH, BIGINT, s),
        "strpos(s, 'b')": call(Op.STRPOS, BIGINT, s, "b"),
        "length(ltrim(s, 'aé '))": call(Op.LENGTH, BIGINT, call(Op.LTRIM, TEXT, s, "aé ")),
        "length(rtrim(s, 'b🙂'))": call(Op.LENGTH, BIGINT, call(Op.RTRIM, TEXT, s, "b🙂")),
        r"s like '%\%%' escape '\'": like(s, r"%\%%", "\\"),
        **{f"s like '{pattern}'": like(s, pattern) for pattern in patterns},
    }


@pytest.mark.parametrize("ordered", [False, True])
def test_small_dictionaries(target, ordered):
    rows = Rows(target)
    s, t = rows.add("s", TEXT, texts(1, UNICODE), ordered), rows.add("t", TEXT, texts(2, ASCII, 3), ordered)
    less = call(Op.LESS, BOOLEAN, s, t)
    cases = predicates(s) | {
        "s < t": less,
        "s is not distinct from t": call(Op.SAME, BOOLEAN, s, t),
        "upper(s) || '!'": call(Op.CONCAT, TEXT, call(Op.UPPER, TEXT, s), "!"),
        "case when s < t then s when t = '' then 'none' end": call(
            Op.CASE, TEXT, less, s, call(Op.EQUAL, BOOLEAN, t, ""), "none", Literal(None, TEXT)
        ),
        "coalesce(s, t)": call(Op.COALESCE, TEXT, s, t),
        "least(s, t, 'b')": call(Op.LEAST, TEXT, s, t, "b"),
    }
    rows.check(cases)
    rows.check_folding(list(cases.values()), range(15))
    assert not rows.host_calls


def test_predicates_on_bytes(target, large):
    rows = Rows(target)
    rows.check(predicates(rows.add("s", TEXT, texts(3, UNICODE))))
    assert not rows.host_calls


def test_columns_against_columns(target, large):
    rows, generator = Rows(target), random.Random(4)
    s, t = rows.add("s", TEXT, texts(5, UNICODE)), rows.add("t", TEXT, texts(6, UNICODE, 3))
    a = rows.add("a", TEXT, texts(7, ASCII))
    p = rows.add("p", TEXT, texts(8, ["%", "%", "%", "_", "a", "b", "é", "\\%"], 5))
    i, n = (rows.add(name, BIGINT, generator.choices([None, *range(-9, 9)], k=ROWS)) for name in "in")

    w = rows.add("w", decimal(38, 0), generator.choices([2, -1, 2**64, -(2**64)], k=ROWS))

    def measured(op, *arguments):
        return call(Op.LENGTH, BIGINT, call(op, TEXT, *arguments))

    rows.check(
        {
            "s < t": call(Op.LESS, BOOLEAN, s, t),
            "strpos(s, t)": call(Op.STRPOS, BIGINT, s, t),
            r"s like p escape '\'": like(s, p, "\\"),
            "substring(s, i, n) <= t": call(Op.LESS_EQUAL, BOOLEAN, call(Op.SUBSTRING, TEXT, s, i, n), t),
            "length(substring(a, i, n))": measured(Op.SUBSTRING, a, i, n),
            'length("right"(s, n))': measured(Op.RIGHT, s, n),
            "upper(a) like 'A%AB%Z'": like(call(Op.UPPER, TEXT, a), "A%AB%Z"),
            "lower(a) like '_b%'": like(call(Op.LOWER, TEXT, a), "_b%"),
            "trim(s, 'a') in ('b', 'é')": call(
                Op.IN, BOOLEAN, call(Op.LTRIM, TEXT, call(Op.RTRIM, TEXT, s, "a"), "a"), "b", "é"
            ),
            'length("left"(s, greatest(least(w, 999), -999)::int))': measured(Op.LEFT, s, w),
            "lower(a) = a": call(Op.EQUAL, BOOLEAN, call(Op.LOWER, TEXT, a), a),
            "coalesce(s, t, '-')": call(Op.COALESCE, TEXT, s, t, "-"),
        }
    )
    assert not rows.host_calls
    rows.check_compiles_for_cuda()


def check_on_host(rows, cases):
    for (sql, each), expected in zip(cases.items(), rows.reference(cases), strict=True):
        arguments = [
            array_of([a.value], a.type)[0] if isinstance(a, Literal) else array_of(rows.values[a], a.type)
            for a in each.arguments
        ]
        got = held_values(evaluate_on_host(each, arguments))
        inputs = rows.values[each.arguments[0]]
        assert not [case for case in zip(inputs, got, expected, strict=True) if not same(*case[1:])], sql


def test_functions_on_the_host():
    rows, generator = Rows(None), random.Random(9)
    s, t = rows.add("s", TEXT, texts(10, UNICODE)), rows.add("t", TEXT, texts(11, ["a", "b", "é"], 3))
    i, n = (rows.add(name, INTEGER, generator.choices([None, *range(-9, 9)], k=ROWS)) for name in "in")
    calls = [(Op.SUBSTRING, s, i, n), (Op.SUBSTRING, s, i), (Op.LEFT, s, n), (Op.RIGHT, s, n), (Op.LOWER, s)]
    calls += [(Op.REVERSE, s), (Op.REPLACE, s, t, "日"), (Op.SPLIT_PART, s, t, n)]
    calls += [(Op.LPAD, s, n, "xé"), (Op.RPAD, s, n, "xé")]
    cases = {
        f'"{op}"({", ".join(getattr(a, "name", repr(a)) for a in arguments)})': call(op, TEXT, *arguments)
        for op, *arguments in calls
    }
    cases["s || t"] = call(Op.CONCAT, TEXT, s, t)
    cases["regexp_matches(s, 'a+b$')"] = call(Op.REGEXP_MATCHES, BOOLEAN, s, "a+b$")
    check_on_host(rows, cases)


def test_casts_to_text():
    rows = Rows(None)
    columns = [
        (DOUBLE, doubles(1)),
        (FLOAT, [0.1, 1e10, 1e16, -2.5e-5, 16777216.0, None] * 50),
        (BIGINT, integers(3, 64)),
        (DATE, integers(4, 24)),
    ]
    columns += [
        (TIMESTAMP, integers(5, 60)),
        (decimal(38, 6), integers(6, 120)),
        (decimal(3, 3), integers(7, 10)),
    ]
    added = [rows.add(f"c{number}", *column) for number, column in enumerate(columns)]
    check_on_host(rows, {f"{column.name}::varchar": call(Op.CAST, TEXT, column) for column in added})


def test_casts_from_text():
    rows = Rows(None)
    numbers = ["1", " -12 ", "+7", "2.5", "-2.5", ".5", "1.", "1e2", "1.255", "1_000", "0x1f", "128", "1e400"]
    others = ["", "abc", "1 2", "--1", "1e", "\u0661", "TRUE", "n", "NaN", "9" * 40, "1e-30", None]
    moments = ["2020-01-02", "2020/1/2", "2021-02-29", "2020-13-01", "0222-09-04 (BC)", "2020-01-02T03:04"]
    moments += ["1969-12-31 23:59:59.1234567", "2020-01-02 03:04:05+02:30", "2020-01-02 25:00:00", "20200102"]
    s = rows.add("s", TEXT, numbers + others + moments)
    types = [TINYINT, BIGINT, decimal(6, 2), decimal(38, 10), DOUBLE, FLOAT, BOOLEAN, DATE, TIMESTAMP]
    check_on_host(rows, {f"try_cast(s as {type})": call(Op.TRY_CAST, type, s) for type in types})


@pytest.mark.parametrize("small", [True, False])
def test_only_chosen_rows_can_fail(target, request, small):
    if not small:
        request.getfixturevalue("large")
    rows = Rows(target)
    s, n = rows.add("s", TEXT, ["12", "x", None] * 4), rows.add("n", BIGINT, [2, 0, 3] * 4)
    chosen, number = call(Op.LESS, BOOLEAN, 0, n), call(Op.CAST, INTEGER, s)
    printed = call(Op.CAST, TEXT, call(Op.QUOTIENT, BIGINT, 6, n))
    results = rows.evaluate(
        [call(Op.CASE, INTEGER, chosen, number, -1), call(Op.CASE, TEXT, chosen, printed, "-")]
    )
    assert results == [[12, -1, None] * 4, ["3", "-", "2"] * 4]
    for failing in (number, call(Op.CASE, INTEGER, chosen, -1, number)):
        with pytest.raises(QueryError, match=r"Cannot cast .* to INTEGER"):
            rows.evaluate([failing])


def test_bad_settings_are_errors():
    for bad in (like("a", "a\\", "\\"), like("a", "a", "ab"), call(Op.REGEXP_MATCHES, BOOLEAN, "a", "(")):
        with pytest.raises(QueryError):
            fold(bad)
    assert fold(call(Op.LPAD, TEXT, "a", 3, "")) is None


def test_a_missing_text_gets_the_code_after_the_last():
    writer, known = KernelWriter(), dictionary.Dictionary(pa.array(["a", "c"]), ordered=True)
    values = [recode(writer, constant(writer, text, TEXT), known) for text in "abc"]
    assert [writer.arguments[value.code] for value in values] == [0, 2, 1]
