"""What a command is asked about its fit, beyond the usual print."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Annotated, Any, Self

import pandas as pd

from bayesift.cli.flags import pop_reading, split
from bayesift.design.new_rows import text_columns
from bayesift.errors import BayesiftError, check_count, warn
from bayesift.io import Reading, as_table
from bayesift.signatures import options_of


@dataclass(kw_only=True)
class Questions:
    effect: Annotated[tuple[str, ...], "Terms whose average effect on the outcome to give."] = ()
    ratio: Annotated[bool, "Give those effects, or else the treatment's, as ratios."] = False
    importance: Annotated[bool, "Give each term's share of the explained variation."] = False
    cross_validate: Annotated[int | None, "Score the fit on this many held-out folds."] = None
    test: Annotated[str | None, "Score the fit on this second file, read as the first is."] = None
    reading: Reading = field(default_factory=Reading)
    seed: int = 0

    @classmethod
    def taken_from(cls, flags: dict[str, Any]) -> Self:
        """The other flags stay, and go to the fit. A slip should not wait for that."""
        own = {name: flags.pop(name) for name in options_of(cls) if name in flags}
        asked = cls(**own, reading=pop_reading(dict(flags)), seed=flags.get("seed", 0))
        for name, least in ("cross_validate", 2), ("influence", 1):
            if name in own:
                check_count(f"--{name.replace('_', '-')}", own[name], least)
        if asked.ratio and not (asked.effect or "treatment" in flags):
            raise BayesiftError("--ratio needs --effect or --treatment.")
        if asked.test is not None and not os.path.exists(os.path.expanduser(asked.test)):
            raise BayesiftError(f"--test names {asked.test!r}, but there is no such file.")
        if needs_table := own.keys() & {"effect", "cross_validate", "test", "influence"}:
            if flags.get("stream"):
                raise BayesiftError(
                    f"A fit with --{min(needs_table).replace('_', '-')} cannot be streamed."
                )
            flags["stream"] = False
        return asked

    @property
    def files(self) -> list[str]:
        return [] if self.test is None else [self.test]

    def answers(self, fit: Any) -> Iterator[tuple[str, pd.DataFrame]]:
        """By their keys in JSON."""
        terms: list[Any] = split(self.effect, fit._record.data.encoding.columns())
        if terms or self.ratio:
            effects = [fit.effect(term, self.ratio) for term in terms or [None]]
            yield "ratios" if self.ratio else "effects", pd.concat(effects)
        if self.importance:
            yield "importance", fit.importance().to_frame()
        if self.cross_validate is not None:
            yield "cross_validation", fit.cross_validate(self.cross_validate, self.seed)
        if self.test is not None:
            table = as_table(self.test, text_columns(fit._record.data), self.reading)
            for note in table.notes:
                warn(note)
            yield "test", fit.cross_validate(test=table)


@dataclass(kw_only=True)
class SelectQuestions(Questions):
    influence: Annotated[
        int | None, "List this many rows or clusters that move an inclusion probability most."
    ] = None
    sensitivity: Annotated[bool, "Give the inclusion probabilities under other priors."] = False

    def answers(self, fit: Any) -> Iterator[tuple[str, pd.DataFrame]]:
        yield from super().answers(fit)
        if self.influence is not None:
            yield (
                "influence",
                fit.influence(self.influence),
            )
        if self.sensitivity:
            table = fit.sensitivity()
            yield (
                "sensitivity",
                pd.DataFrame(table).assign(flips=table.index.isin(table.attrs["flips"])),
            )
