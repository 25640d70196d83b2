"""Turn declared options into a command's flags."""

import re
from collections.abc import Callable, Collection, Iterable
from typing import Annotated, Any, get_args, get_origin

from cyclopts import Parameter

from bayesift.errors import BayesiftError
from bayesift.io import Reading
from bayesift.signatures import Function, Option, options_of, set_signature

_READING = "Reading the file (by default, the file itself decides)"
_PYTHON_ONLY = {"groups", "executor"}  # select has --group and --scheduler for them


def with_flags(**sections: list[Callable[..., Any]]) -> Callable[[Function], Function]:
    """The command's `**flags` get those options of the sections and of `Reading` that are given."""

    def decorate(command: Function) -> Function:
        panels: dict[str, Any] = {"Parameters": [command], **sections, _READING: [Reading]}
        flags = {}
        for title, owners in panels.items():
            for owner in owners:
                for name, option in options_of(owner).items():
                    if name not in flags and name not in _PYTHON_ONLY:
                        flags[name] = _flag(option, title)
        set_signature(command, list(flags.values()), None)
        return command

    return decorate


def _flag(option: Option, title: str) -> Any:
    """Of an option's types, a flag takes the first one that can be typed."""
    parameter = option.parameter
    kinds = [parameter.annotation, *get_args(parameter.annotation)]
    kind: Any = next((k for k in kinds if k in (str, bool, int, float)), str)
    settings: dict[str, Any] = {"help": option.help}
    if parameter.kind != parameter.POSITIONAL_ONLY:
        parameter = parameter.replace(kind=parameter.KEYWORD_ONLY)
        settings["group"] = title
    if any(get_origin(k) in (tuple, Iterable) for k in kinds):
        kind = tuple[str, ...]
        settings |= {"help": f"{option.help} Commas part a list.", "json_list": False}
    if parameter.default is False or kind == tuple[str, ...]:
        settings |= {"negative": (), "show_default": False}
    if parameter.name in ("file", "output", "missing"):  # as in - and -99
        settings |= {"allow_leading_hyphen": True, "n_tokens": 1}
    return parameter.replace(annotation=Annotated[kind, Parameter(**settings)])


def split(texts: Iterable[str], whole: Collection[str] = ()) -> list[str]:
    """Commas part names, except in brackets, in backticks, and in a name that is known `whole`."""
    names = []
    for text in texts:
        pattern = r"(?:`[^`]*`|\((?:[^()]|\([^()]*\))*\)|\[[^]]*\]|[^,])+"
        pieces = [text] if text in whole else map(str.strip, re.findall(pattern, text))
        names += [re.sub("^`([^`]*)`$", r"\1", piece) for piece in pieces if piece]
    return names


def split_lists(flags: dict[str, Any], whole: Collection[str] = ()) -> dict[str, Any]:
    return {name: split(v, whole) if isinstance(v, tuple) else v for name, v in flags.items()}


def pop_reading(flags: dict[str, Any]) -> Reading:
    given = {name: flags.pop(name) for name in options_of(Reading) if name in flags}
    given = split_lists(given)
    if any("=" in code for code in given.get("missing", ())):
        given["missing"] = _codes_by_column(given["missing"])
    return Reading(**given)


def _codes_by_column(texts: list[str]) -> dict[str, list[str]]:
    """From smoke=9, 99 and age=-1."""
    if "=" not in texts[0]:
        raise BayesiftError("--missing takes either codes, or column=codes, but not both.")
    by_column: dict[str, list[str]] = {}
    for text in texts:
        name, equals, code = text.rpartition("=")
        if equals:
            codes = by_column.setdefault(name.strip(), [])
        codes.append(code.strip())
    return by_column
