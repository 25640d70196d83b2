"""How `select`, `regress` and `screen` take their data and their options."""

import sys
from collections import ChainMap
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import update_wrapper
from inspect import signature
from typing import Any, ParamSpec, Protocol, TypeVar

from bayesift.design.spec import COMPANIONS, ModelSpec, as_names
from bayesift.errors import unknown
from bayesift.fitting.options import ModelOptions
from bayesift.signatures import documented, options_of, set_signature

P = ParamSpec("P")
Options = TypeVar("Options", bound=ModelOptions)
Result = TypeVar("Result", covariant=True)


class Fitter(Protocol[P, Result]):
    def __call__(
        self, formula_or_X: Any, table_or_y: Any = None, /, *_: P.args, **options: P.kwargs
    ) -> Result: ...


def takes(
    kind: Callable[P, Options],
) -> Callable[[Callable[[ModelSpec, Options], Result]], Fitter[P, Result]]:
    """Make `fit(spec, options)` a function of the data and of each option as a keyword."""

    def decorate(fit: Callable[[ModelSpec, Options], Result]) -> Fitter[P, Result]:
        known = options_of(kind)

        def public(formula_or_X: Any, table_or_y: Any = None, /, **given: Any) -> Result:
            for name in given:
                if name not in known:
                    raise unknown(name, known, "option")
            options = kind(**given)  # type: ignore[call-arg]
            options.always, options.drop = as_names(options.always), as_names(options.drop)
            return fit(model_spec(formula_or_X, table_or_y, options, _caller_scope()), options)

        *data, _ = signature(public).parameters.values()
        update_wrapper(public, fit)
        returns = signature(fit).return_annotation
        set_signature(public, [*data, *(option.parameter for option in known.values())], returns)
        return documented(public, kind)  # type: ignore[arg-type]

    return decorate


def model_spec(first: Any, second: Any, options: ModelOptions, scope: Any) -> ModelSpec:
    companions = {role: getattr(options, role) for role in COMPANIONS}
    spec = ModelSpec.of(first, second, options.drop, scope, **companions)
    return replace(spec, weight_type=options.weight_type, incomplete=options.incomplete)


def _caller_scope() -> Mapping[str, Any]:
    """The variables of whoever called the function that calls this."""
    frame = sys._getframe(2)
    if frame.f_globals.get("__name__", "").startswith("bayesift."):
        return {}  # The command line's variables are not the user's.
    return ChainMap(dict(frame.f_locals), frame.f_globals)
