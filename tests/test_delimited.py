import gzip
import warnings
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pytest

from smalti import DataError
from smalti.engine.storage.delimited.options import TextOptions
from smalti.engine.storage.files import read_pieces
from smalti.engine.storage.source import ArrowSource
from smalti.inputs import open_table

pytestmark = pytest.mark.filterwarnings("error")

CLEAN = 'code,day,price,note\n00123,2024-01-15,1234.5,"two\nlines"\n45678,2024-02-03,7.25,\n'
ROWS = {
    "code": ["00123", "45678"],
    "day": [date(2024, 1, 15), date(2024, 2, 3)],
    "price": [1234.5, 7.25],
    "note": ["two\nlines", None],
}


@pytest.fixture
def read(tmp_path):
    def read(content, name="t.csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        source = open_table("t", tmp_path / name, TextOptions.of(options))
        return pa.concat_tables([source.schema.empty_table(), *read_pieces(source)]).to_pydict()

    return read


def column(*values):
    return "v;other\n" + "".join(f"{value};x\n" for value in values)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.rstrip(),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        "Sales\r" + CLEAN,
        CLEAN.replace("\n", "\r").replace("two\r", "two\n"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ", "),
        CLEAN.replace(",", ";").replace("1234.5", "1.234,5").replace("7.25", "7,25"),
        CLEAN.replace("1234.5", '"1,234.5"'),
        "sep=|\n" + CLEAN.replace(",", "|"),
        "Sales\n" + CLEAN,
        "Sales, north, 2024\n\n" + CLEAN,
        "Sales,,,\n,,,\n" + CLEAN,
        "Exported:,2024-03-01\nBy:,Ann\n" + CLEAN,
        CLEAN.replace("\n456", "\n\n,,,\n456") + "  \n,,,\n",
        CLEAN.replace("note\n", "note,\n").replace('"\n', '",\n').replace("25,", "25,,"),
        CLEAN.replace('"\n', '",\n').replace("25,", "25,,"),
    ],
)
def test_forms_of_one_file(read, content):
    assert read(content) == ROWS


def test_compressed_and_encoded(read):
    assert read(gzip.compress(CLEAN.encode("utf-16")), "t.CSV.gz", encoding="utf-16") == ROWS


@pytest.mark.parametrize(
    ("texts", "values"),
    [
        (["1", " -2 ", "NA", ""], [1, -2, None, None]),
        (["NA", "US"], ["NA", "US"]),
        (["+4712345678", "+4798765432"], ["+4712345678", "+4798765432"]),
        (["0x1F", "0x20"], ["0x1F", "0x20"]),
        (["1.2.10", "1.3.11"], ["1.2.10", "1.3.11"]),
        (["TRUE", "false"], [True, False]),
        ([2**63 - 1, 1], [2**63 - 1, 1]),
        ([2**63, 1], [Decimal(2**63), Decimal(1)]),
        (["+1e+2", "\u22121\u00a0234.5"], [100.0, -1234.5]),
        ([10**30 + 1, 1], [Decimal(10**30 + 1), Decimal(1)]),
        ([2**53 + 1, 0.5], [Decimal(2**53 + 1), Decimal("0.5")]),
        (["0.12345678901234567891", "10"], [Decimal("0.12345678901234567891"), Decimal(10)]),
        ([0.1 + 0.2, "1e-7"], [0.1 + 0.2, 1e-7]),
        (["13/04/2025", "03/04/2025"], [date(2025, 4, 13), date(2025, 4, 3)]),
        (["4/13/25", "3/4/25"], [date(2025, 4, 13), date(2025, 3, 4)]),
        (["03.04.2025"], [date(2025, 4, 3)]),
        (["2025/4/3", "3 Apr 2025", "03-APR-25", "April 3, 2025"], [date(2025, 4, 3)] * 4),
        (["4/13/2025 1:05 PM", "4/13/2025"], [datetime(2025, 4, 13, 13, 5), datetime(2025, 4, 13)]),
        (["2025-04-03T10:00:00+02:00"], [datetime(2025, 4, 3, 8, tzinfo=UTC)]),
    ],
)
def test_values(read, texts, values):
    found = read(column(*texts))["v"]
    assert (found, type(found[0])) == (values, type(values[0]))


@pytest.mark.parametrize(
    ("content", "message", "options", "values"),
    [
        (
            column("03/04/2025"),
            "line 2, column v.*--date-order mdy",
            {"date_order": "mdy"},
            [date(2025, 3, 4)],
        ),
        (column(5, "1.234"), "line 3, column v: '1.234'.*--decimal ','", {"decimal": ","}, [5, 1234]),
        ('v\n"1,234"\n', "line 2.*--decimal '.'", {"decimal": "."}, [1234]),
        ('v\n"1,2"\n', "line 2.*--type v=text", {"types": {"v": "text"}}, ["1,2"]),
        ("v\nx\né\n".encode("cp1252"), "line 3 is not utf-8.*--encoding", {"encoding": "cp1252"}, ["x", "é"]),
        ("v\nx\n".encode("utf-16-le"), "line 1 is not utf-8", {"encoding": "utf-16-le"}, ["x"]),
        ('v,w\n1,"a\nb"\n\n2', "line 5 is cut short.*--ragged pad", {"ragged": "pad"}, [1, 2]),
        ('v,w\n1,a\n2,"b\n3,c\n', "line 3: a quote.*--quote ''", {"quote": ""}, [1, 2, 3]),
        ('v,w\n1,"a\n2,b\n3,"c\n', "line 2: a quote.*--quote ''", {"quote": ""}, [1, 2, 3]),
        ('v\n"Weird" Al\n', "line 2: a quote.*--quote ''", {"quote": ""}, ['"Weird" Al']),
        ("v,w\na,1\nTotal,1\n", "last row.*--skip-footer 1", {"skip_footer": 1}, ["a"]),
        ("v,7\n1,2\n", "line 1 looks like data.*--no-header", {"header": True}, [1]),
        ("Who,,Sum\nv,w,x\n1,2,3\n", "line 1 and the next.*--skip-lines 1", {"skip_lines": 1}, [1]),
    ],
)
def test_a_message_names_the_place_and_the_option_that_settles_it(read, content, message, options, values):
    with pytest.raises(DataError, match=rf"t\.csv.*{message}"):
        read(content)
    assert read(content, **options)["v"] == values


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
@pytest.mark.parametrize(("name", "row"), [("t.csv", b"a,b\n"), ("supplier.tbl", b"1|a|b|c|d|e|f|\n")])
def test_a_wrong_byte_late_in_a_file(read, name, row, encoding):
    with pytest.raises(DataError, match=f"line 9001 is not {encoding} text"):
        read(row * 9000 + row.replace(b"b", b"\x81"), name, encoding=encoding)


def test_one_column_settles_another(read):
    assert read("a;b\n03/04/2025;04/13/2025\n")["a"] == [date(2025, 3, 4)]
    assert read("a;b\n1.234;0,5\n")["a"] == [1234]


def test_ragged_rows_can_be_skipped(read):
    with pytest.warns(UserWarning, match="left out: 1, from line 3"):
        assert read("v,w\n1,2\n3,4,5\n6,7\n", ragged="skip")["v"] == [1, 6]


def test_given_types(read):
    types = {"code": "integer", "PRICE": "decimal(8, 2)", "day": "timestamp"}
    rows = read(CLEAN, types=types)
    assert (rows["code"][0], rows["price"][1], rows["day"][0]) == (
        123,
        Decimal("7.25"),
        datetime(2024, 1, 15),
    )
    with pytest.raises(DataError, match=r"line 4, column price: '7\.25' cannot be read as decimal"):
        read(CLEAN, types={"price": "decimal(8,1)"})
    assert read("1,2\n", header=False) == {"column0": [1], "column1": [2]}
    assert read("a,b\n") == {"a": [], "b": []}


@pytest.mark.parametrize(
    "options",
    [{"sep": ";"}, {"separator": "||"}, {"encoding": "hex"}, {"types": {"gone": "text"}}, {"trim": 1}],
)
def test_wrong_options(read, options):
    with pytest.raises(DataError):
        read(CLEAN, **options)


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr("smalti.engine.storage.delimited.rows._SAMPLE_BYTES", 100)
    monkeypatch.setattr("smalti.engine.storage.delimited.rows.BLOCK_BYTES", 500)
    monkeypatch.setattr("smalti.engine.storage.spool.MEMORY_BYTES", 5000)
    monkeypatch.setattr(ArrowSource, "PIECE_ROWS", 200)


@pytest.mark.parametrize(
    ("usual", "late", "expected"),
    [
        ("7", " NA ", [7, None]),
        ("7", "-0", [7, 0]),
        ("7", "0.5", [7, 0.5]),
        ("7", "007", ["7", "007"]),
        ("7", "9" * 19, [7, Decimal("9" * 19)]),
        ("7.5", "8", [7.5, 8]),
        ("7.5", "1,234.5", [7.5, 1234.5]),
        ("7.5", "0.12345678901234567891", [Decimal("7.5"), Decimal("0.12345678901234567891")]),
        ("2024-01-15", "2024-01-15 06:00", [datetime(2024, 1, 15), datetime(2024, 1, 15, 6)]),
        ("2024-01-15", "2 Feb 2024", [date(2024, 1, 15), date(2024, 2, 2)]),
    ],
)
def test_first_values_do_not_settle_a_type(read, small_blocks, usual, late, expected):
    assert read(column(*[usual] * 300, late))["v"][-2:] == expected


def test_a_type_that_changes_late(read, small_blocks):
    content = "a,b,c,note\n" + "".join(f'{n},{n},{n},"x\ny"\n' for n in range(1000)) + "0.5,007,?,z\n"
    with pytest.warns(UserWarning, match=r"line 2002, column c: '\?'.*--null '\?'"):
        rows = read(content)
    assert [rows[name][-2:] for name in rows] == [[999, 0.5], ["999", "007"], ["999", "?"], ["x\ny", "z"]]
    assert read(content, nulls=["?"])["c"] == [*range(1000), None]


@pytest.mark.parametrize(
    ("usual", "odd"),
    [
        *(("-12", odd) for odd in ("012", "-012", "1-2", "-", "1/2", "0x1F", "--1")),
        *(("-1.5", odd) for odd in ("01.5", "-01.5", "1.2.3", "15.", "-.", "1.5-", "1e999")),
        *(("2024-01-15", odd) for odd in ("2024-02-30", "2024-01-1x", "2024-01-\x005")),
        ("2024-01-15 10:00", "2024-01-15 10+01"),
    ],
)
def test_one_odd_value_among_plain_ones_keeps_the_column_text(read, usual, odd):
    texts = [usual] * 300 + [odd, None, usual]
    with warnings.catch_warnings(action="ignore"):
        assert read(column(*(text or "" for text in texts)))["v"] == texts


def test_parts_share_their_types(tmp_path):
    for folder, content in {"year=1": "a,b\n12,1\n", "year=2": "B;A\n2.5;007\n"}.items():
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "0.csv").write_text(content)
    rows = pa.concat_tables(read_pieces(open_table("t", tmp_path))).to_pydict()
    assert rows == {"a": ["12", "007"], "b": [1, 2.5], "year": [1, 2]}
