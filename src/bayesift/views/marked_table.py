"""A table of numbers whose print marks the terms whose verdict flips."""

from typing import Any

import pandas as pd

_MEANING = "* Likelier in than out under some priors, and not under others."


class MarkedTable(pd.DataFrame):
    """The marks are no column, so that sums and comparisons see only numbers."""

    @classmethod
    def of(cls, table: pd.DataFrame) -> "MarkedTable":
        marked = cls(table)
        marked.attrs = table.attrs
        return marked

    @property
    def _constructor(self) -> Any:
        return MarkedTable

    def __repr__(self) -> str:
        table, is_marked = self._with_marks()
        return repr(table) + f"\n{_MEANING}" * is_marked

    def _repr_html_(self) -> str | None:
        table, is_marked = self._with_marks()
        page: str | None = table._repr_html_()  # type: ignore[operator]
        return page and page + f"<p>{_MEANING}</p>" * is_marked

    def _with_marks(self) -> tuple[pd.DataFrame, bool]:
        marks = {name: f"{name} *" for name in self.attrs.get("flips", ()) if name in self.index}
        return pd.DataFrame(self).rename(index=marks), bool(marks)
