import dataclasses
import json
import os
import subprocess
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner

from smalti.cli import main
from smalti.engine.result import Result
from smalti.engine.storage.files import read_pieces
from smalti.engine.storage.source import ArrowSource
from smalti.inputs import open_folder
from smalti.queries import runner
from smalti.queries.suites import fit_queries, read_queries
from smalti.ssb_data.generator import generate

TOTAL = "select sum(n) as total from t where n > 1"


def smalti(*arguments, **options):
    return CliRunner().invoke(
        main, [str(argument) for argument in arguments], catch_exceptions=False, **options
    )


def output_of(*arguments, **options):
    run = smalti(*arguments, **options)
    assert (run.exit_code, run.stderr) == (0, "")
    return run.stdout


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    pq.write_table(pa.table({"n": [1, 2, 3]}), tmp_path / "t.parquet")
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_ssb_run_prints_the_device_answers_and_times(device):
    shown = output_of("ssb", "run", "Q1.1", "--sf", 0.01, "--devices", device, "--verify")
    for expected in ("Device: ", "revenue", "warm ms", "1 of 1 answers are the same"):
        assert expected in shown


@pytest.mark.parametrize("file_format", ["parquet", "tbl"])
def test_written_ssb_gives_the_generated_answer(file_format):
    def answer(*data):
        return json.loads(output_of("ssb", "run", "1.1", *data, "--format", "json"))["queries"][0]["rows"]

    output_of("ssb", "generate", "--sf", 0.01, "--out", "ssb", "--format", file_format)
    assert answer("--data", "ssb") == answer("--sf", 0.01) != [[None]]


def test_a_wrong_answer_fails_the_run(monkeypatch):
    monkeypatch.setattr(Result, "to_arrow", lambda _: pa.table({"revenue": [7]}))
    run = smalti("ssb", "run", "q1.1", "--sf", 0.01, "--verify")
    assert run.exit_code == 1
    assert run.stderr.startswith("error: q1.1 differs: row 1 is (7), but DuckDB has")


def test_two_empty_answers_prove_nothing():
    shown = output_of("ssb", "run", "q1.1", "--sf", 1e-6, "--verify")
    assert "0 of 1 answers are the same" in shown and "Empty on both sides" in shown


def test_bench_times_both_engines():
    report = json.loads(output_of("bench", "tpch", "q6", "--sf", 0.002, "--repeat", 1, "--format", "json"))
    (query,) = report["queries"]
    assert query["check"] == "same" and report["load_seconds"] > 0
    assert report["total"]["duckdb_ratio"] == pytest.approx(query["duckdb_warm_ms"] / query["warm_ms"])


def test_bench_without_duckdb(monkeypatch):
    monkeypatch.setitem(sys.modules, "duckdb", None)
    assert "DuckDB" not in output_of("bench", "ssb", "q1.1", "--sf", 0.01, "--no-duckdb")
    assert "DuckDB is not installed" in smalti("bench", "ssb").stderr


def test_bench_operators(monkeypatch):
    def run(device, sizes, repeat):
        return [{"operator": "sort", "keys": size, "ms": 0.5} for size in sizes]

    monkeypatch.setattr("smalti.queries.bench_operators.run", run)
    assert output_of("bench", "operators", "--size", 4096).split()[-3:] == ["sort", "4,096", "0.500"]


def test_bench_literals():
    shown = output_of("bench", "literals", "q1.1", "q2.1", "--sf", 0.01, "--variants", 2, "--format", "json")
    assert [(each["query"], each["check"]) for each in json.loads(shown)] == [
        ("q1.1", "same"),
        ("q2.1", "same"),
    ]


def test_bench_loading(monkeypatch):
    from smalti.queries import bench_loading

    # New processes, and compiling the other queries, would take most of the time.
    monkeypatch.setattr(bench_loading, "read_queries", lambda suite: read_queries(suite, ["q2.1"]))
    monkeypatch.setattr(bench_loading, "_in_new_process", bench_loading._perform)
    shown = output_of("bench", "loading", "--sf", 0.01, "--repeat", 1, "--devices", "cpu", "--format", "json")
    steps = {record["step"]: record for record in json.loads(shown)}
    assert [record["check"] for record in steps.values() if "check" in record] == ["same"] * 6
    assert steps["import tbl"]["disk_mb"] > 0 and steps["process to q2.1"]["duckdb_s"] > 0


def test_tpch_generate(folder):
    output_of("tpch", "generate", "--sf", 0.001, "--out", "tpch", "--format", "arrow")
    assert [path.suffix for path in (folder / "tpch").iterdir()] == [".arrow"] * 8


def test_tpch_text_holds_the_rows_of_its_parquet():
    def rows(source):
        return pa.concat_tables(read_pieces(source)).to_pydict()

    for file_format in ("tbl", "parquet"):
        output_of("tpch", "generate", "--sf", 0.001, "--out", file_format, "--format", file_format)
    text, parquet = open_folder("tbl"), open_folder("parquet")
    assert len(text) == 8 and all(rows(text[name]) == rows(parquet[name]) for name in parquet)


def test_q11_follows_the_scale():
    suppliers = {"supplier": ArrowSource(pa.table({"s_suppkey": pa.nulls(100_000)}))}
    assert "* 0.0000100000" in fit_queries("tpch", read_queries("tpch"), suppliers)["q11"]


def test_sql(folder):
    assert output_of("sql", TOTAL, "--data", ".", "--format", "csv") == '"total"\n5\n'
    assert output_of("sql", "-f", "-", "--data", "t.parquet", "--out", "out.json", input=TOTAL) == ""
    assert json.loads((folder / "out.json").read_text()) == [{"total": 5}]


def test_a_failed_query_leaves_the_old_file(folder):
    (folder / "out.txt").write_text("mine")
    run = smalti("sql", "select nothing from t", "--data", ".", "--out", "out.txt")
    assert run.exit_code == 1 and "nothing" in run.stderr
    assert (folder / "out.txt").read_text() == "mine"


def test_reading_options(folder):
    (folder / "u.csv").write_bytes("n;día\n2;03/04/2025\n".encode("cp1252"))
    arguments = ["sql", "describe u", "--data", "u.csv", "--format", "csv"]
    assert "--encoding cp1252" in smalti(*arguments).stderr
    assert "--date-order dmy" in smalti(*arguments, "--encoding", "cp1252").stderr
    shown = output_of(*arguments, "--encoding", "cp1252", "--date-order", "dmy", "--type", "n=text")
    assert shown == '"column","type"\n"n","VARCHAR"\n"día","DATE"\n'


def test_statements_on_stdin():
    script = f".format csv\n.tables\n-- a; comment\n{TOTAL};;\nshow tables; {TOTAL};\n.quit\nnot SQL"
    assert (
        output_of("sql", "--data", ".", input=script) == '"name","rows","columns"\n"t",3,1\n"total"\n5\n' * 2
    )


def test_import_and_append(folder):
    (folder / "more.csv").write_text("N\n3\n")
    assert "t: 3 rows saved" in output_of("import", "t.parquet", "db")
    assert "t: 1 row appended" in output_of("import", "more.csv", "db", "--table", "t", "--append")
    assert output_of("sql", TOTAL, "--data", "db", "--format", "csv") == '"total"\n8\n'
    assert "second table named t" in smalti("sql", TOTAL, "--data", "db", "--data", "t.parquet").stderr
    assert smalti("sql", TOTAL, "--data", "gone").exit_code == 1 and not (folder / "gone").exists()


def test_a_database_among_its_sources_can_be_refreshed_copied_and_dropped(folder):
    output_of("import", ".", "db")
    assert output_of("import", ".", "db") == "t: 3 rows saved in db, in place of 3\n"
    output_of("import", "db", "copy", "--cluster-by", "n")
    assert smalti("sql", TOTAL, "--data", "copy", "--out", "copy/smalti-manifest.json").exit_code == 1
    assert smalti("drop", "copy", "t", "gone").exit_code == 1
    assert output_of("sql", TOTAL, "--data", "copy", "--format", "csv") == '"total"\n5\n'
    output_of("drop", "copy", "T")
    assert "(0 rows)" in output_of("sql", ".tables", "--data", "copy")


def test_an_append_to_several_tables_is_all_or_none(folder):
    (folder / "u.csv").write_text("m\n1\n")
    output_of("import", ".", "db")
    (folder / "u.csv").write_text("other\n1\n")
    assert smalti("import", ".", "db", "--append").exit_code == 1
    assert output_of("sql", TOTAL, "--data", "db", "--format", "csv") == '"total"\n5\n'


def test_a_clustered_run_says_so():
    shown = output_of("ssb", "run", "q1.1", "--sf", 0.01, "--cluster", "--verify")
    assert "lineorder is clustered by d_year, s_region" in shown and "1 of 1 answers are the same" in shown


def test_explain():
    assert "def " not in output_of("explain", TOTAL, "--data", ".")
    assert "def " in output_of("explain", TOTAL, "--data", ".", "--analyze", "--kernel")


def test_info():
    assert "kernel cache" in output_of("info")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["ssb", "run", "q9"], "no query 'q9'"),
        (["ssb", "run", "--sf", "0"], "--sf"),
        (["ssb", "run", "--sf", "nan"], "scale factor"),
        (["tpch", "run", "--sf", "nan"], "scale factor"),
        (["ssb", "run", "--sf", "1", "--data", "."], "not both"),
        (["ssb", "run", "--data", "."], "lineorder"),
        (["ssb", "run", "--devices", "tpu"], "tpu"),
        (["ssb", "run", "--devices", "gpu:99"], "GPU"),
        (["ssb", "generate", "--out", "t.parquet"], "t.parquet"),
        (["sql", TOTAL, "--data", "gone\x1b[2J"], r"gone\x1b[2J"),
        (["sql", TOTAL, "--data", ".", "--out", "gone/out.csv"], "cannot write gone/out.csv"),
        (["sql", "-f", "gone.sql", "--data", "."], "gone.sql"),
        (["sql", "-f", "t.parquet", "--data", "."], "not UTF-8"),
        (["sql", "select '\udcff'", "--data", "."], "not UTF-8"),
        (["sql", " ", "--data", "."], "empty"),
        (["sql", ".nothing", "--data", "."], "no command .nothing"),
        (["sql", "select 1; select 2", "--data", ".", "--out", "o.csv"], "one query"),
        (["sql", TOTAL, "--data", "t.parquet", "--type", "n"], "COLUMN=TYPE"),
        (["import", "gone.csv", "db"], "gone.csv"),
        (["import", "t.parquet", "db", "--append"], "not a Smalti database"),
    ],
)
def test_a_mistake_gets_one_line(arguments, message):
    run = smalti(*arguments)
    (line,) = run.stderr.splitlines()
    assert run.exit_code and not run.stdout
    assert line.startswith("error: ") and message in line


def test_ctrl_c_is_quiet(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("smalti.queries.runner.run_suite", interrupt)
    run = smalti("ssb", "run")
    assert (run.exit_code, run.output.strip()) == (130, "")


def test_a_closed_pipe_is_quiet():
    reading, writing = os.pipe()
    os.close(reading)
    run = subprocess.run([sys.executable, "-m", "smalti", "info"], stdout=writing, stderr=subprocess.PIPE)
    os.close(writing)
    assert run.stderr == b""


@pytest.mark.parametrize(("gpu", "is_quoted"), [("NVIDIA H100 80GB HBM3", True), ("NVIDIA H200", False)])
def test_crystal_opt_is_quoted_only_on_its_own_card(monkeypatch, gpu, is_quoted):
    def load(*arguments):
        return dataclasses.replace(real_load(*arguments), device=gpu, device_kind="gpu")

    real_load = runner._load
    monkeypatch.setattr(runner, "_load", load)
    monkeypatch.setattr("smalti.queries.suites.generate", lambda _: generate(0.01))
    shown = output_of("bench", "ssb", "q1.1", "--sf", 100, "--no-duckdb")
    assert (" 1.75 " in shown and "Crystal-Opt's times are quoted" in shown) == is_quoted


def test_a_whole_process_does_without_pandas(tmp_path):
    (tmp_path / "words.csv").write_text("n,word\n1,one\n2,two\n")
    program = "import atexit, sys; atexit.register(lambda: print('pandas' in sys.modules))\n"
    program += "import smalti.__main__"
    arguments = ["sql", "select n from words where word like 't%'", "--data", tmp_path / "words.csv"]
    arguments += ["--format", "csv"]
    run = subprocess.run([sys.executable, "-c", program, *arguments, "--devices", "cpu"], capture_output=True)
    assert (run.stdout, run.stderr) == (b'"n"\n2\nFalse\n', b"")


def test_a_saved_table_is_queried_without_arrows_functions(tmp_path):
    (tmp_path / "words.csv").write_text("n,word\n1,one\n2,two\n")
    output_of("import", tmp_path / "words.csv", tmp_path / "db")
    program = "import atexit, sys; atexit.register(lambda: print('pyarrow.compute' in sys.modules))\n"
    program += "import smalti.__main__"
    arguments = ["sql", "select word from words where n = 2", "--data", tmp_path / "db", "--devices", "cpu"]
    run = subprocess.run([sys.executable, "-c", program, *arguments], capture_output=True, text=True)
    assert run.stdout.split()[-4:] == ["two", "(1", "row)", "False"]
