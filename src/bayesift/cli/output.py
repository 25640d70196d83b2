"""What a command prints, and the check of the files that it will write."""

import json
import math
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from bayesift.errors import BayesiftError
from bayesift.files import check_writable
from bayesift.io.write import check_format
from bayesift.priors import Reference
from bayesift.results.regression import Regression
from bayesift.results.selection import Selection
from bayesift.summaries.effect import leading_scales
from bayesift.views import summary, text
from bayesift.views.answers import answer_table


def check_outputs(inputs: Sequence[str], **outputs: str | None) -> None:
    """Refuse now what would fail after the fit, or would overwrite an input or another output."""
    taken = [("the input", "/dev/stdin" if path == "-" else path) for path in inputs]
    for option, path in outputs.items():
        if path is None:
            continue
        if path == "-":
            raise BayesiftError(f"--{option} needs the path of a file, not standard output.")
        check_writable(path)
        for owner, other in taken:
            if _same(path, other):
                raise BayesiftError(
                    f"--{option} {path!r} would overwrite {owner}. Give another path."
                )
        if option == "output":
            check_format(path)
        taken.append((f"the file of --{option}", path))


def _same(*paths: str) -> bool:
    first, second = (os.path.realpath(Path(path).expanduser()) for path in paths)
    exist = os.path.exists(first) and os.path.exists(second)
    return os.path.samefile(first, second) if exist else first == second


def show(
    result: Selection | Regression | pd.DataFrame,
    as_json: bool,
    answers: Mapping[str, pd.DataFrame] | None = None,
) -> None:
    if as_json:
        more = {key: _records(table) for key, table in (answers or {}).items()}
        print(json.dumps(_finite(_content(result) | more), default=str, indent=2, allow_nan=False))
    elif isinstance(result, pd.DataFrame):
        print(text.render(summary.of_screen(result)))
    else:
        print(result)
        for key, table in (answers or {}).items():
            of_effect = key == "influence" and result._record.treatment is not None
            print(f"\n{text.table(answer_table('effect_influence' if of_effect else key, table))}")


def _records(table: pd.DataFrame) -> list[dict[Any, Any]]:
    return table.reset_index().to_dict("records")


def _by_level(table: pd.DataFrame) -> dict[Any, Any]:
    """And within a level by class, if there are classes."""
    if table.index.nlevels == 1:
        return table.to_dict("index")
    return {level: _by_level(own.droplevel(0)) for level, own in table.groupby(level=0, sort=False)}


def _content(fit: Selection | Regression | pd.DataFrame) -> dict[str, Any]:
    if isinstance(fit, pd.DataFrame):
        terms = fit.to_dict("index")
        return {"n_rows": fit.attrs["n_rows"], "terms": terms, "notes": fit.attrs["notes"]}
    if isinstance(fit, Selection):
        own = {
            "method": fit.method,
            "converged": bool(fit.converged),
            "selected": fit.selected(),
            "inclusion": fit.inclusion.to_dict(),
            "inclusion_error": fit.inclusion_error.to_dict(),
            "top_models": fit.top_models().to_dict("records"),
        }
    else:
        log_bayes_factor = None if isinstance(fit.prior, Reference) else fit.log_bayes_factor
        own = {"r2": fit.r2, "log_bayes_factor": log_bayes_factor}
    if fit._record.treatment is not None:
        for ratio in leading_scales(fit._record):
            own["treatment_ratio" if ratio else "treatment"] = _records(fit.effect(ratio=ratio))
        own["confounders"] = _records(fit.confounders())
    factors = fit._record.data.encoding.by_level
    return {
        "outcome": fit.outcome,
        "family": fit.family.name,
        "errors": fit.errors,
        "event": fit.event,
        "n_rows": fit.n_rows,
        **own,
        "coefficients": fit.summary()[["mean", "sd", "lower", "upper"]].to_dict("index"),
        "group_effects": {name: _by_level(fit.group_effects(name)) for name in factors},
        "notes": fit.notes,
    }


def _finite(value: Any) -> Any:
    """JSON has no NaN or infinity."""
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
