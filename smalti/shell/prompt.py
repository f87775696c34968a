"""The shell at a terminal."""

import os
import sys
from contextlib import suppress
from pathlib import Path

from prompt_toolkit import PromptSession
from prompt_toolkit.filters import is_searching
from prompt_toolkit.history import FileHistory, History, InMemoryHistory
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.output import create_output

from smalti.display.terminal import complain, counted
from smalti.errors import Error
from smalti.shell.commands import Shell
from smalti.shell.completion import NameCompleter
from smalti.shell.statements import is_complete, split_statements


def interact(shell: Shell) -> None:
    tables = shell.database.tables
    session: PromptSession[str] = PromptSession(
        "smalti> ",
        multiline=True,
        prompt_continuation="   ...> ",
        history=open_history(),
        completer=NameCompleter(tables),
        complete_while_typing=False,
        key_bindings=_keys(),
        output=create_output(always_prefer_tty=True),  # so that stdout can go to a file
    )
    print(f"{counted(len(tables), 'table')}. End a query with ; or type .help", file=sys.stderr)
    with suppress(EOFError):
        while True:
            with suppress(KeyboardInterrupt):
                _run(shell, session.prompt())


def _run(shell: Shell, text: str) -> None:
    try:
        for statement in split_statements(text):
            shell.run(statement)
    except KeyboardInterrupt:
        print("\nCancelled.", file=sys.stderr)
    except (Error, MemoryError) as error:
        complain("error", "out of memory" if isinstance(error, MemoryError) else error)


def _keys() -> KeyBindings:
    keys = KeyBindings()

    @keys.add("enter", filter=~is_searching)
    def run_or_continue(event: KeyPressEvent) -> None:
        buffer = event.current_buffer
        if buffer.complete_state and buffer.complete_state.current_completion:
            buffer.complete_state = None
        elif is_complete(buffer.text):
            buffer.validate_and_handle()
        else:
            buffer.newline(copy_margin=False)

    return keys


class _SavedHistory(FileHistory):
    def store_string(self, string: str) -> None:
        with suppress(OSError):  # a full disk must not end the shell
            super().store_string(string)


def open_history() -> History:
    """Queries can hold private values, so only their owner may read the file."""
    state = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    chosen = os.environ.get("SMALTI_HISTORY", os.path.join(state, "smalti", "history"))
    if not chosen:
        return InMemoryHistory()
    path = Path(chosen)
    try:
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        os.close(os.open(path, os.O_CREAT | os.O_RDWR, 0o600))
        if path.is_file():
            path.chmod(0o600)
    except OSError as error:
        complain("warning", f"the history will not be kept: {error}")
        return InMemoryHistory()
    return _SavedHistory(path)
