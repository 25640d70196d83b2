"""The options that commands share. Their docstrings are the help."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

if TYPE_CHECKING:
    from bayesift.io import Reading

File = Annotated[str, Parameter(allow_leading_hyphen=True)]
Flag = Annotated[bool, Parameter(negative=(), show_default=False)]
Texts = Annotated[tuple[str, ...], Parameter(negative=(), json_list=False, show_default=False)]


def split(texts: Iterable[str], whole: Collection[str] = ()) -> list[str]:
    """Commas part names, except in brackets, in backticks, and in a name that is known `whole`."""
    names = []
    for text in texts:
        pattern = r"(?:`[^`]*`|\((?:[^()]|\([^()]*\))*\)|\[[^]]*\]|[^,])+"
        pieces = [text] if text in whole else map(str.strip, re.findall(pattern, text))
        names += [re.sub("^`([^`]*)`$", r"\1", piece) for piece in pieces if piece]
    return names


@Parameter(name="*", group="Model")
@dataclass(frozen=True)
class Model:
    """
    Parameters
    ----------
    target
        The outcome's column. Every other column is a term.
    formula
        In place of --target, as in R: "y ~ a + log(b) + c*d".
    drop
        Columns to ignore: a,b.
    always
        Terms that every model holds: a,b.
    family
        gaussian, binomial, poisson or negative-binomial. By default an outcome of two labels, or
        of 0 and 1, is binomial, and any other is gaussian.
    weights
        The column of precision weights.
    offset
        The column of offsets.
    trials
        The column of binomial trials.
    stream
        Whether to read the rows in one pass and keep none. By default a large CSV or Parquet file
        is streamed if the model allows.
    """

    target: str | None = None
    formula: str | None = None
    drop: Texts = ()
    always: Texts = ()
    family: str | None = None
    weights: str | None = None
    offset: str | None = None
    trials: str | None = None
    stream: bool | None = None


@Parameter(name="*", group="Search")
@dataclass(frozen=True)
class Search:
    """
    Parameters
    ----------
    method
        exact, mcmc, or auto, which is exact if that takes no more than some seconds.
    tolerance
        Sampling stops when the error of every inclusion probability is below this.
    max_time
        In seconds; inf lifts the limit. Sampling then stops with a warning, and an exact search
        that would take longer is refused.
    seed
        For sampling.
    threads
        By default, every core.
    scheduler
        The address of a Dask cluster to run on.
    checkpoint
        A file in which an exact search keeps its progress, and from which it resumes.
    progress
        Whether a long run shows a bar. By default it does in a terminal.
    """

    method: str = "auto"
    tolerance: float = 0.005
    max_time: float = 600
    seed: int = 0
    threads: int | None = None
    scheduler: str | None = None
    checkpoint: str | None = None
    progress: bool | None = None


@Parameter(name="*", group="Reading the file (by default, the file itself decides)")
@dataclass(frozen=True)
class Reader:
    """
    Parameters
    ----------
    sheet
        A workbook's sheet, by name or by number from 1.
    header
        The line of column names, from 1; 0 if there is none.
    separator
        The character between cells, or tab or space.
    decimal
        The decimal mark: "." or ",".
    encoding
        The text encoding, such as cp1251.
    missing
        The cells that mean missing, in place of NA, n/a and the like: -99,unknown.
    numeric
        Columns to read as numbers. Any other cell in them is missing.
    factors
        Columns to read as factors.
    dates
        Columns to read as dates.
    dayfirst
        Whether 01/02/2024 is in February.
    row_names
        Whether the first column holds row names, to be left out.
    match_case
        Keep Yes and yes as two levels.
    all_rows
        Keep rows that look like units, totals or comments.
    """

    sheet: str | None = None
    header: int | None = None
    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    missing: Annotated[Texts, Parameter(allow_leading_hyphen=True, n_tokens=1)] = ()
    numeric: Texts = ()
    factors: Texts = ()
    dates: Texts = ()
    dayfirst: bool | None = None
    row_names: bool | None = None
    match_case: Flag = False
    all_rows: Flag = False

    def reading(self) -> "Reading":
        from bayesift.io import Reading

        options = {
            k: split(v) if isinstance(v, tuple) else v for k, v in vars(self).items() if v != ()
        }
        return Reading(**options)  # type: ignore[arg-type]
