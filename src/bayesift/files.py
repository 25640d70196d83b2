"""Write files whole or not at all."""

import os
import time
import uuid
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from bayesift.errors import BayesiftError

FilePath = str | os.PathLike[str]

_STARTED = time.time()


def check_writable(path: FilePath) -> Path:
    """The file that `path` leads to, if it can be made or replaced."""
    target = Path(os.path.realpath(os.path.expanduser(path)))
    exists = os.path.exists(target)
    if not os.path.isdir(target.parent):
        reason = "its folder does not exist"
    elif exists and not target.is_file():
        reason = "it is not an ordinary file"
    elif not os.access(target.parent, os.W_OK) or (exists and not os.access(target, os.W_OK)):
        reason = "permission denied"
    else:
        return target
    raise BayesiftError(f"Cannot write {str(path)!r}: {reason}.")


@contextmanager
def replacing(path: FilePath) -> Iterator[Path]:
    """Yield a scratch path that takes the place of `path` once the block has ended well."""
    target = check_writable(path)
    prefix = f".bayesift-{zlib.crc32(os.fsencode(target.name)):08x}-"
    _remove_leftovers(target.parent, prefix)
    scratch = target.with_name(prefix + uuid.uuid4().hex + target.suffix)
    try:
        yield scratch
        if target.exists():
            scratch.chmod(target.stat().st_mode)
        scratch.replace(target)
    except OSError as error:
        raise BayesiftError(f"Cannot write {str(path)!r}: {error.strerror or error}.") from error
    finally:
        with suppress(OSError):
            scratch.unlink()


def _remove_leftovers(folder: Path, prefix: str) -> None:
    """Those of a process that was killed. One that is still writing has a newer file."""
    with suppress(OSError):
        for scratch in folder.glob(f"{prefix}*"):
            if scratch.stat().st_mtime < _STARTED:
                scratch.unlink()
