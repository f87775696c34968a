"""The SQL shell. Only `prompt` needs a terminal, and prompt_toolkit."""
