"""Derive signatures, help and printed calls from `name: Annotated[type, "help"] = default`."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import fields, is_dataclass
from inspect import Parameter, Signature, getdoc, signature
from numbers import Real
from textwrap import fill, indent
from typing import Annotated, Any, NamedTuple, TypeVar, get_args, get_origin

import numpy as np

Function = TypeVar("Function", bound=Callable[..., Any])


class Option(NamedTuple):
    parameter: Parameter  # with the bare type
    help: str


def options_of(owner: Callable[..., Any]) -> dict[str, Option]:
    """The arguments of a function, or the fields of a dataclass, that have help."""
    options = {}
    for name, parameter in signature(owner).parameters.items():
        if get_origin(parameter.annotation) is Annotated:
            kind, text = get_args(parameter.annotation)
            options[name] = Option(parameter.replace(annotation=kind), text)
    return options


def set_signature(function: Any, parameters: list[Parameter], returns: Any) -> None:
    function.__signature__ = Signature(parameters, return_annotation=returns)
    function.__annotations__ = {p.name: p.annotation for p in parameters} | {"return": returns}


def documented(owner: Function, options: Callable[..., Any] | None = None) -> Function:
    """Add to the docstring the help of its own options, or of these."""
    lines = [getdoc(owner) or "", "", "Parameters", "----------"]
    for name, option in options_of(options or owner).items():
        lines += [name, indent(fill(option.help, 88, break_on_hyphens=False), "    ")]
    owner.__doc__ = "\n".join(lines)
    return owner


def changed_fields(record: Any, but: Collection[str] = ()) -> dict[str, Any]:
    """Those fields of a dataclass that do not have their default."""
    values = {f: getattr(record, f.name) for f in fields(record) if f.name not in but}
    return {f.name: v for f, v in values.items() if not _is_default(v, f.default)}


def _is_default(value: Any, default: Any) -> bool:
    if isinstance(value, Real):  # 0.0 is 0, though it is spelled otherwise.
        return bool(value == default)
    return as_python(value) == as_python(default)


def as_call(function: str, *arguments: str, **keywords: Any) -> str:
    """The `arguments` are code already. The keywords are values."""
    named = (f"{name}={as_python(value)}" for name, value in keywords.items())
    return f"{function}({', '.join([*arguments, *named])})"


def as_python(value: Any) -> str:
    """Code that gives this value after `import bayesift as bs`."""
    if is_dataclass(value):
        prefix = "bs." if type(value).__module__.startswith("bayesift.") else ""
        return as_call(prefix + type(value).__name__, **changed_fields(value))
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{as_python(k)}: {as_python(v)}" for k, v in value.items()) + "}"
    if isinstance(value, Iterable) and not isinstance(value, str):
        return f"[{', '.join(map(as_python, value))}]"
    if isinstance(value, np.generic):
        value = value.item()
    return "float('inf')" if value == np.inf else repr(value)
