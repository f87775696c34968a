import pyarrow as pa
import pytest

import smalti
from smalti.display.terminal import ProgressBars
from smalti.shell.commands import Shell
from smalti.shell.statements import is_complete, split_statements

TABLES = {"sales": pa.table({"city": ["Oslo"], "unit price": [2]}), "cities": pa.table({"country": ["NO"]})}


@pytest.mark.parametrize(
    ("text", "statements", "complete"),
    [
        ("select 1; select 2;\n-- done", ["select 1", "select 2"], True),
        ("select ';', \"a;\" /* ; */, 'it''s;';", ["select ';', \"a;\" /* ; */, 'it''s;'"], True),
        ("select 'a;", ["select 'a;"], False),
        ("select 1 -- ;", ["select 1 -- ;"], False),
        (".tables\nselect t\n.a;exit", [".tables", "select t\n.a", "exit"], True),
    ],
)
def test_statements(text, statements, complete):
    assert (split_statements(text), is_complete(text)) == (statements, complete)


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("select * from ci|", ["cities"]),
        ("select cit| from sales", ["cities", "city"]),
        ("select s.| from cities, sales as s", ["city", '"unit price"']),
        ('select "unit p|', ['"unit price"']),
        ("SEL|", ["SELECT"]),
        (".ta|", [".tables"]),
        ("select 'ci|", []),
    ],
)
def test_completion(typed, offered):
    document = pytest.importorskip("prompt_toolkit.document").Document(
        typed.replace("|", ""), typed.index("|")
    )
    from smalti.shell.completion import NameCompleter

    completer = NameCompleter({name: table.schema for name, table in TABLES.items()})
    assert [each.text for each in completer.get_completions(document, None)] == offered


def test_the_shell_outlives_errors_and_ctrl_c(tmp_path, monkeypatch, capsys):
    pytest.importorskip("prompt_toolkit")
    from prompt_toolkit.application import create_app_session
    from prompt_toolkit.input import create_pipe_input
    from prompt_toolkit.output import DummyOutput

    from smalti.shell import prompt

    def interrupt(_):
        raise KeyboardInterrupt

    monkeypatch.setenv("SMALTI_HISTORY", str(tmp_path / "history"))
    monkeypatch.setattr(prompt, "create_output", lambda **_: DummyOutput())
    with smalti.connect(devices="cpu") as db, create_pipe_input() as keys, create_app_session(keys):
        db.load("sales", TABLES["sales"])
        monkeypatch.setattr(db, "sql", interrupt)
        keys.send_text("select\r1;\rhalf typed\x03.describe sale\rdescribe\rsales;\r\x04")
        prompt.interact(Shell(db, ProgressBars(), "table", 40, timing=True))
    shown = capsys.readouterr()
    assert "Cancelled." in shown.err and "did you mean sales?" in shown.err and "unit price" in shown.out
    assert "+select\n+1;" in (tmp_path / "history").read_text()
    assert (tmp_path / "history").stat().st_mode & 0o777 == 0o600
