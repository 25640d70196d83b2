"""One file for nested records: a zip of JSON and NumPy arrays. Reading it runs no code from it.

A schema says how objects become that content. It is made of the codecs below.
"""

import io
import json
import math
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from inspect import signature
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from bayesift import __version__
from bayesift.errors import BayesiftError
from bayesift.files import FilePath, replacing
from bayesift.io.limits import check_fits

_INDEX = "index.json"
_LARGER = "Open it where there is more memory."


def write_archive(path: FilePath, kind: str, version: int, content: Any) -> None:
    arrays: list[Any] = []
    index = {"kind": f"bayesift {kind}", "format": version, "written by": __version__}
    index["content"] = _as_json(content, arrays)
    with (
        replacing(path) as scratch,
        zipfile.ZipFile(scratch, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as file,
    ):
        file.writestr(_INDEX, json.dumps(index, allow_nan=False))
        for number, array in enumerate(arrays):
            with file.open(f"{number}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)


@contextmanager
def read_archive(path: FilePath, kind: str, newest: int) -> Iterator[tuple[int, Any]]:
    """Yield the file's format and content. An error within the block counts as damage too."""

    def from_json(entry: dict[str, Any]) -> Any:
        match entry:
            case {"array": number}:
                return np.load(io.BytesIO(file.read(f"{int(number)}.npy")), allow_pickle=False)
            case {"float": text}:
                return float(text)
        return entry

    try:
        with zipfile.ZipFile(Path(path).expanduser()) as file:
            check_fits(sum(member.file_size for member in file.infolist()), advice=_LARGER)
            index = json.loads(file.read(_INDEX), object_hook=from_json)
        if index["kind"] != f"bayesift {kind}":
            raise BayesiftError(f"it is not a {kind}.")
        if index["format"] > newest:
            raise BayesiftError(
                f"it has format {index['format']}, from a newer bayesift. This one reads up to "
                f"format {newest}: upgrade it."
            )
        yield index["format"], index["content"]
    except BayesiftError as error:
        raise BayesiftError(f"Cannot read {str(path)!r}: {error}") from error
    except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
        raise BayesiftError(f"Cannot read {str(path)!r}: {error.strerror}.") from error
    except Exception as error:  # Damage can surface anywhere in the zip, JSON or array readers.
        raise BayesiftError(f"{str(path)!r} is damaged, or is not a bayesift {kind}.") from error


def _as_json(value: Any, arrays: list[Any]) -> Any:
    match value:
        case dict():
            return {key: _as_json(item, arrays) for key, item in value.items()}
        case list() | tuple():
            return [_as_json(item, arrays) for item in value]
        case np.ndarray():
            arrays.append(value)
            return {"array": len(arrays) - 1}
        case np.generic():
            return _as_json(value.item(), arrays)
        case float() if not math.isfinite(value):
            return {"float": str(value)}
    return value


class Codec(NamedTuple):
    """How one kind of value becomes an archive's content, and comes back."""

    write: Callable[[Any], Any]
    read: Callable[[Any], Any]


PLAIN = Codec(lambda value: value, lambda value: value)
"""A number, a text, an array, or a list of them."""


def optional(codec: Codec) -> Codec:
    return Codec(
        lambda value: None if value is None else codec.write(value),
        lambda content: None if content is None else codec.read(content),
    )


def sequence(item: Codec = PLAIN) -> Codec:
    return Codec(
        lambda values: list(map(item.write, values)),
        lambda content: tuple(map(item.read, content)),
    )


def mapping(item: Codec = PLAIN) -> Codec:
    """As pairs, so that the user's names are never taken for the file's own keys."""
    return Codec(
        lambda values: [[key, item.write(value)] for key, value in values.items()],
        lambda content: {key: item.read(value) for key, value in content},
    )


def record(kind: Callable[..., Any], keys: Mapping[str, Codec]) -> Codec:
    """The file's `keys` stand for the leading fields of `kind`, by position and not by name."""
    fields = dict(zip(keys, signature(kind).parameters, strict=False))
    return Codec(
        lambda value: {key: keys[key].write(getattr(value, fields[key])) for key in keys},
        lambda content: kind(*(codec.read(content[key]) for key, codec in keys.items())),
    )


def either(**kinds: tuple[type, Mapping[str, Codec]]) -> Codec:
    """One of several records, under its tag."""
    codecs = {tag: record(*kind) for tag, kind in kinds.items()}
    tags = {kind: tag for tag, (kind, _) in kinds.items()}

    def read(content: Any) -> Any:
        [(tag, own)] = content.items()
        return codecs[tag].read(own)

    return Codec(lambda value: {tags[type(value)]: codecs[tags[type(value)]].write(value)}, read)


def plain(*keys: str) -> dict[str, Codec]:
    return dict.fromkeys(keys, PLAIN)
