"""One file for nested records: a zip of JSON and NumPy arrays. Reading it runs no code from it."""

import io
import json
import zipfile
from collections.abc import Iterable
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np

from bayesift import __version__
from bayesift.errors import BayesiftError
from bayesift.files import FilePath, replacing
from bayesift.io.limits import check_fits

_INDEX = "index.json"


class Archive:
    """A kind of file, with the dataclasses and named tuples that it may hold."""

    def __init__(self, kind: str, version: int, records: Iterable[type]) -> None:
        self.kind, self.version = kind, version
        self.records = {record.__name__: record for record in records}

    def write(self, path: FilePath, content: Any) -> None:
        arrays: list[Any] = []
        index = {
            "kind": f"bayesift {self.kind}",
            "format": self.version,
            "written by": __version__,
            "content": self._encode(content, arrays),
        }
        with (
            replacing(path) as scratch,
            zipfile.ZipFile(scratch, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as file,
        ):
            file.writestr(_INDEX, json.dumps(index, allow_nan=False))
            for number, array in enumerate(arrays):
                with file.open(f"{number}.npy", "w", force_zip64=True) as member:
                    np.save(member, array, allow_pickle=False)

    def read(self, path: FilePath) -> Any:
        try:
            with zipfile.ZipFile(Path(path).expanduser()) as file:
                check_fits(sum(member.file_size for member in file.infolist()))
                index = json.loads(file.read(_INDEX))
                if index["kind"] != f"bayesift {self.kind}":
                    raise BayesiftError(f"it is not a {self.kind}.")
                if index["format"] > self.version:
                    raise BayesiftError(
                        f"it has format {index['format']}, from a newer bayesift. This one reads "
                        f"up to format {self.version}: upgrade it."
                    )
                return self._decode(index["content"], file)
        except BayesiftError as error:
            raise BayesiftError(f"Cannot read {str(path)!r}: {error}") from error
        except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
            raise BayesiftError(f"Cannot read {str(path)!r}: {error.strerror}.") from error
        except Exception as error:  # Damage can surface anywhere in the zip, JSON or array readers.
            raise BayesiftError(
                f"{str(path)!r} is damaged, or is not a bayesift {self.kind}."
            ) from error

    def _encode(self, value: Any, arrays: list[Any]) -> Any:
        """Lists and plain values stand for themselves; the rest is {"type": content}."""
        if isinstance(value, np.generic):
            value = value.item()
        if isinstance(value, float) and not np.isfinite(value):
            return {"float": str(value)}
        if value is None or isinstance(value, str | int | float):
            return value
        if isinstance(value, np.ndarray):
            arrays.append(value)
            return {"array": len(arrays) - 1}
        record: Any = type(value)
        name = record.__name__
        if record in self.records.values():
            names = getattr(record, "_fields", None) or [field.name for field in fields(record)]
            return {name: {key: self._encode(getattr(value, key), arrays) for key in names}}
        if type(value) not in (list, tuple, dict):
            raise BayesiftError(f"A {self.kind} cannot hold a {name} of your own making.")
        if isinstance(value, dict):
            return {"dict": [self._encode(list(item), arrays) for item in value.items()]}
        items = [self._encode(item, arrays) for item in value]
        return items if isinstance(value, list) else {"tuple": items}

    def _decode(self, value: Any, file: zipfile.ZipFile) -> Any:
        if isinstance(value, list):
            return [self._decode(item, file) for item in value]
        if not isinstance(value, dict):
            return value
        [(name, content)] = value.items()
        if name == "array":
            return np.load(io.BytesIO(file.read(f"{int(content)}.npy")), allow_pickle=False)
        if name in _BUILT_IN:
            return _BUILT_IN[name](self._decode(content, file))
        return self.records[_RENAMED.get(name) or str(name)](
            **{_RENAMED.get(key, key): self._decode(item, file) for key, item in content.items()}
        )


_BUILT_IN: dict[str, Any] = {"float": float, "tuple": tuple, "dict": dict}
_RENAMED = {
    "Root": "QRCrossProducts",
    "Layout": "TermLayout",
    "Study": "ModelData",
    "Beliefs": "Priors",
    "Space": "ModelSpace",
    "Likeness": "TermCorrelation",
    "Block": "MixtureBlock",
    "room": "effective_n",
}
