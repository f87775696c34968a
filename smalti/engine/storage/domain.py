"""What statistics prove about the values of a column or an expression."""

from dataclasses import dataclass

from smalti.engine.storage.dictionary import Dictionary
from smalti.engine.types import Kind, SqlType


@dataclass(frozen=True)
class Domain:
    """Values lie from `low` to `high`: integers as `Kind` says, or codes for text. Floats are unbounded."""

    type: SqlType
    low: int = 0
    high: int = 0
    nullable: bool = False
    dictionary: Dictionary | None = None  # for text

    @property
    def floating(self) -> bool:
        return self.type.kind is Kind.FLOAT

    @property
    def wide(self) -> bool:
        """Whether values need 128 bits."""
        return self.low < -(2**63) or self.high >= 2**63

    @property
    def size(self) -> int:
        return self.high - self.low + 1
