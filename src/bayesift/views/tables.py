"""What a view holds, before it is set as text or as HTML."""

from dataclasses import dataclass, field

MOST_ROWS = 25


@dataclass(frozen=True)
class TextTable:
    title: str
    header: list[str]
    rows: list[list[str]]
    align: str  # "l" or "r" for each column
    footnotes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Summary:
    """All text is plain, and may hold any characters that the user's names do."""

    title: str
    lead: list[str]
    tables: list[TextTable]
    notes: list[str]
