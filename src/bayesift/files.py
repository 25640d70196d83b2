"""Write files whole or not at all."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from bayesift.errors import BayesiftError

FilePath = str | os.PathLike[str]


@contextmanager
def replacing(path: FilePath) -> Iterator[Path]:
    """Yield a scratch path that takes the place of `path` once the block has ended well."""
    target = Path(path).expanduser().resolve()
    scratch = target.with_name(f".{uuid.uuid4().hex}{target.suffix}")
    try:
        if target.exists() and not target.is_file():
            raise BayesiftError(f"Cannot write {str(path)!r}: it is not an ordinary file.")
        yield scratch
        if target.exists():
            scratch.chmod(target.stat().st_mode)
        scratch.replace(target)
    except OSError as error:
        raise BayesiftError(f"Cannot write {str(path)!r}: {error.strerror or error}.") from error
    finally:
        if os.path.exists(scratch):
            scratch.unlink()
