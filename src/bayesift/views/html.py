"""A summary as a fragment of HTML, for notebooks."""

from html import escape

from bayesift.views.tables import Summary, TextTable
from bayesift.views.wording import printable


def render(summary: Summary) -> str:
    """Tables after the first are folded away. The classes keep MathJax off names with a `$`."""
    tables = [
        f"<details{'' if place else ' open'}><summary>{_text(grid.title)}</summary>"
        f"{table(grid)}</details>"
        for place, grid in enumerate(grid for grid in summary.tables if grid.rows)
    ]
    lead = (f"<p>{_text(sentence)}</p>" for sentence in summary.lead)
    notes = "".join(f"<li>{_text(note)}</li>" for note in summary.notes)
    body = "".join(
        [f"<strong>{_text(summary.title)}</strong>", *lead, *tables, notes and f"<ul>{notes}</ul>"]
    )
    return f'<div class="tex2jax_ignore mathjax_ignore">{body}</div>'


def table(grid: TextTable) -> str:
    def row(tag: str, cells: list[str]) -> str:
        sides = ("left" if side == "l" else "right" for side in grid.align)
        pairs = zip(cells, sides, strict=True)
        return (
            "<tr>"
            + "".join(f'<{tag} style="text-align:{s}">{_text(c)}</{tag}>' for c, s in pairs)
            + "</tr>"
        )

    body = "".join(row("td", cells) for cells in grid.rows)
    footnotes = "".join(f"<p><small>{_text(note)}</small></p>" for note in grid.footnotes)
    return f"<table><thead>{row('th', grid.header)}</thead><tbody>{body}</tbody></table>{footnotes}"


def _text(text: str) -> str:
    return escape(printable(text))
