"""Gives a result its looks in a terminal and in a notebook."""

import sys
from abc import ABC, abstractmethod

from bayesift.views import html, text
from bayesift.views.tables import Summary


class ReprMixin(ABC):
    @abstractmethod
    def _summary(self) -> Summary: ...

    def __repr__(self) -> str:
        # Redirected output on Windows has a code page, in which print would fail.
        encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
        return text.render(self._summary()).encode(encoding, "backslashreplace").decode(encoding)

    def _repr_html_(self) -> str:
        return html.render(self._summary())
