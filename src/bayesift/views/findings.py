"""What a selection found, in order of weight, and how far that can be trusted."""

from functools import cached_property

import numpy as np
import pandas as pd

from bayesift.errors import count
from bayesift.fitting.records import FitRecord, SelectionRecord
from bayesift.summaries.steps import SURE, Steps
from bayesift.summaries.terms import by_term, selected
from bayesift.views.wording import OPEN, names, percent, scale, verdict


def has_background(fit: FitRecord) -> bool:
    """One that is worth a word."""
    return fit.posterior.background is not None and fit.posterior.background.share >= 0.05


class Findings:
    def __init__(self, fit: SelectionRecord) -> None:
        self.fit, self.layout, self.steps = fit, fit.data.layout, Steps(fit)
        self.inclusion = by_term(self.layout, fit.result.inclusion, "inclusion")
        self._kept, self._always = {*selected(fit)}, {*self.layout.always}
        self.confounders: set[str] = set()
        if (own := fit.treatment) is not None:
            self.confounders = {t for t, kept in zip(own.terms, own.is_kept, strict=True) if kept}

    @cached_property
    def ranked(self) -> list[str]:
        """All terms but a treatment. Those that are kept lead, and the sure ones go by size."""
        terms, treatment = self.inclusion.index, self.fit.treatment
        sizes = self.steps.sizes.reindex(terms, fill_value=0)
        is_kept = terms.isin(self._kept | self._always)
        order = np.lexsort((-sizes, -self.inclusion.clip(upper=SURE).round(9), ~is_kept))
        return [name for name in terms[order] if treatment is None or name != treatment.name]

    @cached_property
    def kept(self) -> list[str]:
        return [name for name in self.ranked if name in self._kept]

    @cached_property
    def leading(self) -> list[str]:
        """Those that are kept or always in."""
        return [name for name in self.ranked if name in self._kept or name in self._always]

    def standing(self, name: str) -> tuple[str, str]:
        """The term's probability, if it has one, and what to make of it."""
        inclusion = self.inclusion[name]
        if name in self._always:
            return "", "adjusted for" if name in self.confounders else "always in"
        if name not in self.layout.names:
            return "", "left out"
        if inclusion < OPEN and name not in self._kept and has_background(self.fit):
            return percent(inclusion), "in the background"
        if name in self._kept and inclusion <= 0.5 and name in self._parents:
            return percent(inclusion), "for its interaction"
        return percent(inclusion), verdict(inclusion, name in self._kept)

    @cached_property
    def _parents(self) -> set[str]:
        names, parents = self.layout.names, self.layout.parents
        return {names[p] for child in parents if names[child] in self._kept for p in parents[child]}

    def sentences(self) -> list[str]:
        always = [name for name in self.layout.always if name not in self.confounders]
        always = [name for name in always if name in self.leading]
        sentences = [*self._choice(), *self._stand_ins(), *self._background()]
        return sentences + [f"In every model: {names(always)}."] * bool(always)

    def _choice(self) -> list[str]:
        if self.kept:
            return [
                f"{'Also worth' if self.fit.treatment else 'Worth'} keeping: {names(self.kept, 12)}."
            ]
        if not self.layout.names:
            return []
        matter = "stand out" if has_background(self.fit) else "matter"
        other = "other " * bool(self.layout.always)
        sentences = [f"No {other}term is more likely to {matter} than not."]
        if (some := 1 - self.fit.result.size[0]) > 0.9:
            likeliest = self.inclusion[list(self.layout.names)].nlargest(3).index
            sentences.append(
                f"Yet some do ({percent(some)}), most likely {names(likeliest, word='or')}."
            )
        return sentences

    def _stand_ins(self) -> list[str]:
        """Terms that are sure in themselves have no rival worth a word."""
        inclusion = self.fit.result.inclusion
        return [
            f"{names((self.layout.names[t] for t in terms), 6)} stand in for one another: "
            f"{'one' if median == 1 else median} of them will do."
            for terms, median in self.fit.joint_inclusion.stand_ins()
            if 0 < median < len(terms) and inclusion[terms[median - 1]] < 0.9
        ][:3]

    def _background(self) -> list[str]:
        fit = self.fit
        if (background := fit.posterior.background) is None or not has_background(fit):
            return []
        working = "" if fit.predictive.is_linear else f" on {scale(fit)}"
        sentences = [
            f"A background of small effects in all columns gives {percent(background.share)} of "
            f"the fit, whose whole R² is about {background.r2:.2f}{working}. A term's probability "
            "is that of standing out from the background, however well it predicts alone."
        ]
        if carriers := [fit.data.encoding.coefficients[c] for c in background.carriers]:
            sentences.append(f"The background can be summed up by {names(carriers, 8)}.")
        return sentences

    def doubts(self) -> list[str]:
        """On the list of terms that are kept."""
        sentences, inclusion = [], self.inclusion
        if self.kept and (wrong := (1 - inclusion[self.kept]).sum()) >= 0.05:
            if wrong >= 0.95:
                sentences.append(
                    f"Of the {count(len(self.kept), 'term')} worth keeping, expect about "
                    f"{wrong:.0f} to be there by chance or in another's place."
                )
            else:
                least = inclusion[self.kept].idxmin()
                sentences.append(f"The least sure is {least}, at {percent(inclusion[least])}.")
        rest: pd.Series[float] = inclusion[self.ranked[len(self.leading) :]]
        if len(open_ := rest[rest >= OPEN]):
            sentences.append(f"Not kept, but still open: {names(map(str, open_.index), 6)}.")
        return sentences
