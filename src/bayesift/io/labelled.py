"""Stata, SPSS and SAS files, whose values may have labels."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from bayesift.errors import require
from bayesift.io.cells import as_text
from bayesift.io.columns import IN_DAYS, Cleaner, without_codes
from bayesift.io.frames import with_clean_names
from bayesift.io.limits import check_fits

READSTAT = {".sav": "sav", ".zsav": "sav", ".por": "por", ".sas7bdat": "sas7bdat", ".xpt": "xport"}
_DURATION = re.compile(r"([DM]?TIME|HHMM|HOUR|MMSS)[\d.]*")
_SOME_LABELS = (
    "Kept the stored numbers in {}, since only some have labels. If one stands for no answer, "
    "list it under missing."
)


def read_stata(path: Path, cleaner: Cleaner, _: int | None) -> Iterator[pd.DataFrame]:
    check_fits(2 * path.stat().st_size)
    reader: Any = pd.read_stata(path, iterator=True)
    with reader:
        frame = reader.read(convert_categoricals=False)
        # Nothing public tells which set of labels belongs to a variable.
        sets, label_set = reader.value_labels(), reader._lbllist
    yield _with_labels(frame, dict(zip(frame, label_set, strict=True)), sets, cleaner)


def read_spss_or_sas(path: Path, cleaner: Cleaner, _: int | None) -> Iterator[pd.DataFrame]:
    readstat = require("pyreadstat", "spss-sas", "Reading SPSS or SAS")
    read = getattr(readstat, f"read_{READSTAT[path.suffix.lower()]}")
    encoding = {"encoding": cleaner.reading.encoding} if cleaner.reading.encoding else {}
    about = read(path, metadataonly=True, **encoding)[1]
    check_fits(max(2 * path.stat().st_size, 8 * about.number_columns * (about.number_rows or 0)))
    frame, about = read(path, **encoding)
    formats = about.original_variable_types
    # The library makes times of day of these, which wrap at 24 hours.
    if timed := [name for name in frame if _DURATION.fullmatch(formats.get(name) or "")]:
        seconds = read(path, disable_datetime_conversion=True, usecols=timed, **encoding)[0]
        for name in timed:
            frame[name] = seconds[name] / 86_400
            cleaner.remark(IN_DAYS, name)
    sets = about.value_labels
    for catalog in path.with_name("formats.sas7bcat"), path.with_suffix(".sas7bcat"):
        if path.suffix.lower() == ".sas7bdat" and catalog.is_file():
            sets = readstat.read_sas7bcat(catalog, **encoding)[1].value_labels
    yield _with_labels(frame, about.variable_to_label, sets, cleaner)


def _with_labels(
    frame: pd.DataFrame, label_set: Mapping[Any, str], sets: Mapping[str, Any], cleaner: Cleaner
) -> pd.DataFrame:
    """A variable is a factor if every value has a label. The options see the stored codes."""
    frame = with_clean_names(frame.set_axis(frame.index + 1), cleaner).copy(deep=False)
    declared = cleaner.declared_kinds(frame.columns)
    for name, column in frame.items():
        labels = sets.get(label_set.get(name, ""), {})
        labels = {code: as_text(label) for code, label in labels.items() if as_text(label)}
        if not labels or column.dtype.kind == "M":
            continue
        missing = cleaner.codes(name := str(name))
        absent = [code for code, label in labels.items() if {as_text(code), label} & {*missing}]
        frame[name] = column = without_codes(column, missing).mask(column.isin([*absent, ""]))
        codes = sorted(column.dropna().unique())
        labelled = [code in labels for code in codes]
        if declared.get(name) in ("factors", "known") or (
            name not in declared and all(labelled) and not cleaner.follows_fit
        ):
            levels = {code: labels.get(code, as_text(code)) for code in codes}
            frame[name] = pd.Categorical(column.map(levels), list(dict.fromkeys(levels.values())))
            if codes == [0, 1]:
                cleaner.indicators.append(name)
        elif any(labelled) and name not in declared and not cleaner.follows_fit:
            cleaner.remark(_SOME_LABELS, name)
    return frame
