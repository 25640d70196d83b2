"""What a selection found, in order of weight, and how far that can be trusted."""

from functools import cached_property

import numpy as np
import pandas as pd

from bayesift.errors import count
from bayesift.fitting.records import FitRecord, SelectionRecord
from bayesift.summaries.steps import Steps
from bayesift.summaries.terms import by_term, selected
from bayesift.views.wording import OPEN, names, percent, scale, verdict


def has_background(fit: FitRecord) -> bool:
    """One that is worth a word."""
    return fit.posterior.background is not None and fit.posterior.background.share >= 0.05


class Findings:
    def __init__(self, fit: SelectionRecord, shares: "pd.Series[float] | None" = None) -> None:
        """The `shares` are the terms' importance. The print goes without, to be quick."""
        self.shares, self._treatment = shares, fit.treatment and fit.treatment.name
        self.fit, self.layout, self.steps = fit, fit.data.layout, Steps(fit)
        self.inclusion = by_term(self.layout, fit.result.inclusion, "inclusion")
        self._kept, self._always = {*selected(fit)}, {*self.layout.always}
        if groups := self._always - self.steps.places.keys():  # Their members speak for them.
            encoding, base = fit.data.encoding, self.layout.base
            held = (
                encoding.terms[t].name for t in encoding.owners(base[base >= encoding.intercept])
            )
            members = pd.Series(1.0, [n for n in dict.fromkeys(held) if n not in self._always])
            self.inclusion = pd.concat([self.inclusion.drop(list(groups)), members])
            self._always |= {*members.index}
        self.confounders: set[str] = set()
        if (own := fit.treatment) is not None:
            self.confounders = {t for t, kept in zip(own.terms, own.is_kept, strict=True) if kept}

    @cached_property
    def ranked(self) -> list[str]:
        """A treatment; then those that are kept or always in, by size; then the likeliest."""
        terms = self.inclusion.index
        sizes = (self.steps.sizes if self.shares is None else self.shares).reindex(terms)
        for group in terms[sizes.isna()]:
            sizes[group] = self.steps.sizes[[t.name for t in self.steps.terms_in(group)]].sum()
        is_kept = terms.isin(self._kept | self._always)
        chances = np.where(is_kept, 2, self.inclusion.round(9))
        order = np.lexsort((-sizes, -chances, terms != self._treatment))
        return list(terms[order])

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
        if name == self._treatment:
            return "", "the treatment"
        if name in self._always:
            return "", "adjusted for" if name in self.confounders else "always in"
        if name not in self.layout.names:
            return "", "left out"
        if inclusion < OPEN and name not in self._kept and has_background(self.fit):
            return percent(inclusion), "in the background"
        if name in self._kept and inclusion <= 0.5 and name in self._parents:
            return percent(inclusion), "for its interaction"
        if inclusion < OPEN and name not in self._kept and name in self._substitutes:
            return percent(inclusion), "could stand in"
        return percent(inclusion), verdict(inclusion, name in self._kept)

    @cached_property
    def _alike(self) -> list[tuple[list[int], int]]:
        """Terms that are sure in themselves have no rival worth a word."""
        inclusion = self.fit.result.inclusion
        return [
            (terms, needed)
            for terms, needed in self.fit.joint_inclusion.stand_ins()
            if 0 < needed < len(terms) and inclusion[terms[needed - 1]] < 0.9
        ]

    @cached_property
    def _rivals(self) -> list[tuple[list[int], float]]:
        """Beyond those that are alike. Where max_size binds, terms compete for room instead."""
        if self.fit.result.size[self.fit.space.max_size :].sum() > 0.5 and self.fit.priors.max_size:
            return []
        sets = [{*terms} for terms, _ in self._alike]
        found = self.fit.joint_inclusion.rivals()
        return [(terms, p) for terms, p in found if not any(known >= {*terms} for known in sets)]

    @cached_property
    def _substitutes(self) -> set[str]:
        sets = [*self._alike, *self._rivals]
        return {self.layout.names[t] for terms, _ in sets for t in terms}

    @cached_property
    def _parents(self) -> set[str]:
        names, parents = self.layout.names, self.layout.parents
        return {names[p] for child in parents if names[child] in self._kept for p in parents[child]}

    def sentences(self) -> list[str]:
        always = [name for name in self.layout.always if name not in self.confounders]
        always = [name for name in always if name != self._treatment]
        sentences = [*self._choice(), *self._stand_ins(), *self._background()]
        return sentences + [f"In every model: {names(always)}."] * bool(always)

    def _choice(self) -> list[str]:
        if self.kept:
            start = "Also worth" if self.fit.treatment else "Worth"
            return [f"{start} keeping: {names(self.kept, 12)}.", *self._largest()]
        if not self.layout.names:
            return []
        matter = "stand out" if has_background(self.fit) else "matter"
        start = "No other term" if self.layout.always else "No term"
        if self.fit.treatment and any(name in self.confounders for name in self.layout.always):
            start = "Beside those adjusted for, no term"
        sentences = [f"{start} is more likely to {matter} than not."]
        if (some := 1 - self.fit.result.size[0]) > 0.9:
            likeliest = self.inclusion[list(self.layout.names)].nlargest(3).index
            sentences.append(
                f"Yet some do ({percent(some)}), most likely {names(likeliest, word='or')}."
            )
        return sentences

    def _largest(self) -> list[str]:
        """In a long list, the few that give most of the fit."""
        if self.shares is None or len(self.leading) < 5 or self.fit.treatment:
            return []
        largest = self.shares.nlargest(3)
        listed = names(f"{name} ({percent(share)})" for name, share in largest.items())
        return [f"The largest shares of what the fit explains are those of {listed}."]

    def _stand_ins(self) -> list[str]:
        def listed(terms: list[int]) -> str:
            return names((self.layout.names[t] for t in terms), 6)

        alike = [
            f"{listed(terms)} stand in for one another: {'one' if n == 1 else n} of them will do."
            for terms, n in self._alike
        ]
        rivals = [
            f"{listed(terms)} compete for one signal: at least one of them matters "
            f"({percent(probability)}), but it is less clear which."
            for terms, probability in self._rivals
        ]
        return alike[:3] + rivals[:2]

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
        if carriers := [fit.data.encoding.coefficients[c] for c in fit.carriers]:
            sentences.append(f"The background can be summed up by {names(carriers, 8)}.")
        return sentences

    def doubts(self) -> list[str]:
        """On the list of terms that are kept."""
        sentences, inclusion = [], self.inclusion
        if len(self.kept) > 1 and (wrong := (1 - inclusion[self.kept]).sum()) >= 0.05:
            if wrong >= 0.95:
                sentences.append(
                    f"Of the {count(len(self.kept), 'term')} worth keeping, expect about "
                    f"{wrong:.0f} to be there by chance or in another's place."
                )
            else:
                least = str(inclusion[self.kept].idxmin())
                sentences.append(
                    f"The least sure of those kept is {least} ({percent(inclusion[least])})."
                )
        rest: pd.Series[float] = inclusion[self.ranked[len(self.leading) :]]
        if len(open_ := rest[rest >= OPEN]):
            sentences.append(f"Not kept, but still open: {names(map(str, open_.index), 6)}.")
        return sentences
