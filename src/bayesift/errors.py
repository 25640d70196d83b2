"""The one error, the one warning, and the checks and phrases that messages share."""

import math
import sys
import warnings
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from difflib import get_close_matches
from importlib import import_module
from numbers import Integral, Real
from types import ModuleType
from typing import TypeVar

T = TypeVar("T")


class BayesiftError(ValueError):
    """Bad input. The message names the cause and what to do."""


class Noiseless(BayesiftError):
    """The outcome is constant, or an exact function of some `columns`."""

    columns: Sequence[str] = ()


class Unidentified(BayesiftError):
    """These rows cannot tell the effect of a term."""


class NeedsRows(BayesiftError):
    """Nothing is wrong with the data, but this fit needs the table itself."""


class BayesiftWarning(UserWarning):
    """The result stands, but should not be trusted as it is. The same words are in its notes."""


def warn(message: str) -> None:
    """Points to the line that called into the package."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("bayesift."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, BayesiftWarning, stacklevel=level)


@contextmanager
def quietly() -> Iterator[None]:
    """For fits and predictions that the caller does not see."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", BayesiftWarning)
        yield


def listing(names: Iterable[object], most: int = 8) -> str:
    """Quote names for a sentence: 'a', 'b' and 'c'."""
    quoted = [repr(str(name)) for name in names]
    if len(quoted) > most:
        quoted[most:] = [f"{len(quoted) - most:,} more"]
    return f"{', '.join(quoted[:-1])} and {quoted[-1]}" if len(quoted) > 1 else "".join(quoted)


def notes_on(sentence: str, names: Collection[object]) -> list[str]:
    """The sentence with the names in place of {}, or nothing if there are none."""
    return [sentence.format(listing(names))] if len(names) else []


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def unknown(name: object, known: Collection[str], what: str) -> BayesiftError:
    """The error for a name that is not among `known`, with the nearest one."""
    folded = {option.casefold(): option for option in known}
    near = get_close_matches(str(name).casefold(), folded, n=1)
    if near:
        hint = f" Did you mean {folded[near[0]]!r}?"
    else:
        hint = f" The choices are {listing(known, most=16)}." if known else ""
    return BayesiftError(f"There is no {what} {str(name)!r}.{hint}")


def choose(name: str, options: Mapping[str, T], what: str) -> T:
    if not isinstance(name, str) or name not in options:
        raise unknown(name, options, what)
    return options[name]


def check_number(name: str, value: object, above: float = 0, below: float = math.inf) -> float:
    """Return `value` if it is a finite number strictly between the bounds."""
    if isinstance(value, Real) and not isinstance(value, bool) and above < float(value) < below:
        return float(value)
    bounds = {"above": above, "below": below}
    limits = [f" {side} {bound:g}" for side, bound in bounds.items() if math.isfinite(bound)]
    raise BayesiftError(f"{name} must be a finite number{' and'.join(limits)}, not {value!r}.")


def check_count(name: str, value: object, least: int = 1) -> int:
    if isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= least:
        return int(value)
    raise BayesiftError(f"{name} must be a whole number, {least} or more, not {value!r}.")


def require(module: str, extra: str, feature: str) -> ModuleType:
    """Import an optional dependency, or name the extra that brings it."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise BayesiftError(
            f"{feature} needs {error.name}, which is not installed. "
            f"Install bayesift with its {extra!r} extra: pip install '.[{extra}]' in its folder."
        ) from error
