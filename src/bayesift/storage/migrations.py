"""From each format's content to the next one's. These functions know no class of the code."""

from typing import Any

import numpy as np

from bayesift.storage.expressions import migrate_expressions

_FAMILIES = {"NegativeBinomial": "negative-binomial"}
_PUBLIC_FIELDS = {"family", "prior", "model_prior"}


def _from_format_1(content: Any) -> Any:
    [kind], fit = content, _untagged(content)
    data = fit["_study"]
    family = data.pop("family")
    family["name"] = _FAMILIES.get(family["name"], family["name"].lower())
    sums = dict(zip(["rows", "weights", "outcome"], data["fingerprint"], strict=True))
    data["fingerprint"] = sums | {"shape": None, "order": None}
    migrate_expressions(data)
    data["outcome"] |= {"weight_type": "precision", "ordered": False, "strata": []}
    data["adjustment"] = None
    data["encoding"] |= {"dates": [], "classes": None, "missing_codes": []}
    data |= {"absorbed": 0, "levels": None, "column_blocks": None, "imputed": 0}
    data |= {"checks": [], "baseline": None, "smearing": None, "spreads": None, "ceiling": None}
    none, no_rows = np.empty(0, np.int64), np.empty((0, 0))
    data["layout"]["overlap"] = {"columns": none, "vectors": no_rows}
    data["dependences"] = dict.fromkeys(["constants", "values", "columns", "centre", "step"], none)
    data["dependences"] |= {"null": no_rows, "spread": 0.0}
    new = {"data": data, "family": family, "estimates": [], "notes": fit["_notes"]}
    if kind == "Regression":
        new |= {key: fit[key] for key in ("prior", "r2", "g")}
        new |= {"terms": fit["_terms"], "mixture": fit["_posterior"]}
        [block] = _with_new_keys(new["mixture"])["blocks"]
        has_g = not new["prior"]["name"].startswith("Normal")
        new["shrinkage"] = float(block["weight"] @ block["shrinkage"]) if has_g else None
        return {"regression": new | {"log_marginals": fit["_marginals"]}}
    if kind != "Selection":
        raise ValueError(kind)
    new |= fit["_solution"]  # the prior within each model, the space and the result
    new["space"]["layout"]["overlap"] = data["layout"]["overlap"]
    new["space"]["effective_n"] = new["space"].pop("room")
    new["averages"] = fit["_details"] | {"correlation": fit["_details"]["likeness"]}
    _with_new_keys(new["averages"]["mixture"])
    new |= {"priors": fit["_beliefs"], "options": fit["_options"], "call": fit["_call"]}
    return {"selection": new | {"score_offset": 0.0}}


def _with_new_keys(mixture: Any) -> Any:
    for block in mixture["blocks"]:
        block["draws"] = None
    mixture["background"] = None
    return mixture


def _untagged(value: Any, field: str = "") -> Any:
    """Format 1 wrapped each record, tuple and dict as {its type's name: its content}."""
    if isinstance(value, list):
        return [_untagged(item) for item in value]
    if not isinstance(value, dict):
        return value
    [(tag, content)] = value.items()
    if tag in ("tuple", "dict"):
        return _untagged(content)
    if field in _PUBLIC_FIELDS:
        return {"name": tag, "arguments": {key: _argument(item) for key, item in content.items()}}
    return {key: _untagged(item, key) for key, item in content.items()}


def _argument(value: Any) -> Any:
    is_mapping = isinstance(value, dict) and "dict" in value
    return {"by name": _untagged(value)} if is_mapping else _untagged(value)


MIGRATIONS = {1: _from_format_1}
