"""Values inside a kernel, and what statistics say of them."""

from dataclasses import dataclass, replace

from smalti.engine.storage.domain import Domain

ALWAYS = "True"


@dataclass(frozen=True)
class Value:
    """A value for the current row, as the names of the kernel variables that hold it.

    `code` is a float64 for floats, a `(low word, high word)` pair of int64s if the domain is wide, and
    otherwise an int64 (or a bool, for booleans). It lies within the domain even when the value is NULL, so
    it can always index a table.
    """

    code: str
    domain: Domain
    valid: str = ALWAYS  # false when the value is NULL; ALWAYS if the domain is not nullable

    def when(self, valid: str) -> "Value":
        """The same value with another validity."""
        return Value(self.code, replace(self.domain, nullable=valid != ALWAYS), valid)


def both(*conditions: str) -> str:
    """Code for the conjunction of conditions, without branches."""
    return " & ".join(dict.fromkeys(each for each in conditions if each != ALWAYS)) or ALWAYS
