"""Gives a result its looks in a terminal and in a notebook."""

from abc import ABC, abstractmethod

from bayesift.views import html, text
from bayesift.views.summary import Summary


class ReprMixin(ABC):
    @abstractmethod
    def _summary(self) -> Summary: ...

    def __repr__(self) -> str:
        return text.render(self._summary())

    def _repr_html_(self) -> str:
        return html.render(self._summary())
