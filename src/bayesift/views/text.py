"""A summary as plain text."""

import textwrap

from rich.cells import cell_len

from bayesift.views.tables import Summary, TextTable
from bayesift.views.wording import printable

_WIDTH = 88


def render(summary: Summary) -> str:
    blocks = ["\n".join(map(_wrapped, [summary.title, *summary.lead]))]
    blocks += [table(grid) for grid in summary.tables if grid.rows]
    if summary.notes:
        blocks.append(
            "\n".join(["Notes", *(_wrapped(note, "  - ", "    ") for note in summary.notes)])
        )
    return "\n\n".join(blocks)


def _wrapped(text: str, first: str = "", later: str = "") -> str:
    return textwrap.fill(
        printable(text),
        _WIDTH,
        initial_indent=first,
        subsequent_indent=later,
        break_long_words=False,
        break_on_hyphens=False,
    )


def table(grid: TextTable) -> str:
    rows = [[printable(cell) for cell in row] for row in [grid.header, *grid.rows]]
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    lines = [printable(grid.title)]
    for row in rows:
        gaps = (" " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True))
        cells = (
            c + gap if side == "l" else gap + c
            for c, gap, side in zip(row, gaps, grid.align, strict=True)
        )
        lines.append("  ".join(["", *cells]).rstrip())
    return "\n".join([*lines, *(_wrapped(note, "  ", "  ") for note in grid.footnotes)])
