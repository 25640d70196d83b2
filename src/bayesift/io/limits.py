"""How much of a file is studied, and how much of it may be held."""

import math
import os
from contextlib import suppress
from pathlib import Path

from bayesift.errors import BayesiftError

SAMPLE_ROWS = 200
_STREAM = "Read fewer rows or columns, or stream a CSV or Parquet file with Moments.from_table."


def memory() -> float:
    """The bytes of the machine, container or process; infinite if the system does not tell."""
    sizes = [math.inf]
    with suppress(AttributeError, ValueError, OSError):
        sizes.append(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
    with suppress(ValueError, OSError):
        sizes.append(int(Path("/sys/fs/cgroup/memory.max").read_text()))
    with suppress(ImportError):
        import resource

        if (address_space := resource.getrlimit(resource.RLIMIT_AS)[0]) > 0:
            sizes.append(address_space)
    return min(sizes)


def check_fits(n_bytes: float, what: str = "it", advice: str = _STREAM) -> None:
    """Refuse a table above half the memory, since reading needs as much again."""
    limit = memory() / 2
    if n_bytes > limit:
        raise BayesiftError(
            f"{what} would take about {n_bytes / 1e9:,.1f} GB, and the limit is half the memory, "
            f"{limit / 1e9:,.1f} GB. {advice}"
        )
