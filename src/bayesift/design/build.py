"""Turn a model's specification into rows of numbers, and say what was done on the way."""

from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bayesift.arrays import Bools, Floats
from bayesift.design.encoding import BLANK, Encoding, Evaluator, Variable
from bayesift.design.formula import Expression, Factor, Formula, label
from bayesift.design.gaps.codes import Codes, code_notes, find_codes, without_codes
from bayesift.design.gaps.labels import is_an_answer, with_blank_level
from bayesift.design.leaks import blank_by_outcome
from bayesift.design.outcome import Outcome
from bayesift.design.profile import ColumnProfile
from bayesift.design.row_counts import RowCounts
from bayesift.design.rows import Rows
from bayesift.design.source import Source, refuse
from bayesift.design.spec import COMPANIONS, SURVIVAL, ModelSpec
from bayesift.design.suspects import find_suspects, numeric_identifiers
from bayesift.design.terms import Centring, Roles, code_terms, coding_by_level, factor_variable
from bayesift.errors import BayesiftError, notes_on
from bayesift.io.rules import sort_levels

NO_ROLES = Roles()
_BLANK_LEVEL = (
    f"A missing label is taken as an answer, with the level {BLANK}, in {{}}. Such a factor may "
    "matter by its blanks alone."
)
_BLANK_BY_OUTCOME = (
    "Left out, since whether it is blank gives away the outcome: {}. To keep it, name "
    "it in the formula."
)
_UNUSED_CLASSES = "No fitted row has the outcome {}, so that is left out, and is never predicted."


class Design(NamedTuple):
    encoding: Encoding
    outcome: Outcome
    rows: Rows
    kept: Bools  # which of the table's rows those are
    counts: RowCounts
    notes: tuple[str, ...] = ()


def build(spec: ModelSpec, centring: Centring, roles: Roles) -> Design:
    """Terms that are named in `always` or in a group stay even if they look like identifiers."""
    source = with_frequencies(spec, Source.of(spec.data))
    formula = spec.formula_for(source)
    profile = ColumnProfile.of(source, formula.columns)
    asked = formula.columns
    keep = [*roles.always, *roles.grouped]
    # An X that comes apart from its y holds chosen features, which must keep their places.
    is_raw = spec.formula is not None or isinstance(spec.outcome, str)
    numbers = numeric_identifiers(source, formula.columns) if is_raw else []
    formula, notes = profile.without_identifiers(formula, keep, numbers)
    design = encode(spec, formula, source, centring, profile.empty, roles)
    y = np.full(len(design.kept), np.nan)
    y[design.kept] = design.rows.y
    codes: Codes = {}
    if centring.reads_codes and spec.parsed is None:  # A refit's table has been read already.
        codes = find_codes(source, formula, design.outcome.columns(), y)
    if codes:
        source, notes = without_codes(source, codes), notes + code_notes(codes)
        design = encode(spec, formula, source, centring, profile.empty, roles)
    named = {*formula.named, *keep}
    factors = [name for name in formula.columns if name in profile.levels and name not in named]
    if leaks := blank_by_outcome(source, factors, y):
        formula, notes = formula.without(leaks), notes + notes_on(_BLANK_BY_OUTCOME, leaks)
        design = encode(spec, formula, source, centring, profile.empty, roles)
    profile = replace(profile, suspects=find_suspects([source], formula, design.outcome, y))
    notes += (
        profile.notes(formula.columns, design.outcome.columns("y"))
        + design.counts.notes(spec.incomplete == "impute")
        + list(design.notes)
    )
    reading = source.table.notes_on([*asked, *design.outcome.columns()])
    encoding = replace(design.encoding, missing_codes=codes)
    return design._replace(encoding=encoding, notes=(*reading, *notes))


def with_frequencies(spec: ModelSpec, source: Source) -> Source:
    """Frequency weights come first, since all that is learned from the rows must count them."""
    if spec.weight_type != "frequency":
        return source
    if column := spec.companion_columns(source).get("weights"):
        beside, outcome = source, Outcome("", sources={"weights": (column,)})
    else:
        beside = source.with_arrays({"weights": spec.companions["weights"]})
        outcome = Outcome("", arrays=("weights",))
    known, weights = beside.complete(outcome.columns())[0], np.ones(len(source.frame))
    if known.any():
        weights[known] = outcome.numbers("weights", beside.take(known), Evaluator(), spec.scope)
    need = "a whole number up to 1e15, for weight_type='frequency'"
    refuse((weights % 1 != 0) | (weights > 1e15), "weights", weights, source.frame.index, need)
    return replace(source, frequencies=weights)


def encode(
    spec: ModelSpec,
    formula: Formula,
    source: Source,
    centring: Centring,
    empty: Collection[str],
    roles: Roles = NO_ROLES,
    needed: tuple[str, ...] = (),
) -> Design:
    """Code the rows that have weight, an outcome, its companions and the `needed` columns."""
    arrays = {"y": spec.outcome} if formula.outcome is None else {}
    arrays |= {role: v for role, v in spec.companions.items() if not isinstance(v, str)}
    source, evaluator = source.with_arrays(arrays), Evaluator()
    outcome = outcome_of(spec, formula, source)
    expressions = dict.fromkeys(e for term in formula.terms for e in term)
    if empty:
        expressions = {e: None for e in expressions if not any(n in empty for n in e.columns)}
    expressions |= dict.fromkeys(formula.groupings)
    used = list(dict.fromkeys([*outcome.columns(), *(n for e in expressions for n in e.columns)]))

    required = used if spec.incomplete == "drop" else [*outcome.columns(), *needed]
    kept, missing = source.complete(required)
    complete, incomplete = int(kept.sum()), source.count(~kept)
    for role in "weights", "trials":
        if outcome.has(role) and kept.any():
            kept[kept] = outcome.numbers(role, source.take(kept), Evaluator(), spec.scope) > 0
    weightless = complete - int(kept.sum())
    counts = RowCounts(
        source.count(kept) + incomplete + weightless, incomplete, missing, weightless
    )
    usable = source.take(kept)
    index = usable.frame.index
    if not kept.any():
        no_rows = Rows.of(np.empty((0, 0)), index)
        return Design(Encoding((), True, {}), outcome, no_rows, kept, counts)

    [y] = outcome.summands("y", usable, evaluator, spec.scope)
    outcome = _with_levels(outcome, source, y)
    for labels in outcome.summands("stratum", usable, evaluator, spec.scope):
        assert isinstance(labels, Factor)
        outcome = replace(outcome, strata=tuple(labels.levels))
    given = [role for role in (*COMPANIONS, *SURVIVAL, "y") if outcome.has(role)]
    numbers = {role: outcome.values(role, usable, evaluator, spec.scope) for role in given}
    gaps = {} if spec.incomplete == "drop" else usable.gaps(used)
    variables, answers = {}, []
    for e in expressions:
        plain = e.tree is None and source.column_types[e.name] == "number"
        if plain and e not in formula.crossed:
            variables[e] = Variable(e, plain=True)
        elif isinstance(value := evaluator(e, usable, spec.scope), Factor):
            coding = coding_by_level(e, value, formula, centring, roles)
            has_gaps = value.values.isna().any()
            if has_gaps and is_an_answer(value, usable, used):
                value = with_blank_level(value)
                answers.append(e)
            elif has_gaps and coding == "absorbed":  # An unknown fixed effect would fit any row.
                return encode(spec, formula, source, centring, empty, roles, (*needed, *e.columns))
            variables[e] = factor_variable(e, value, not centring.every_level, coding)
        elif (known := ~np.isnan(value[:, 0])).any():
            weights = numbers["weights"][known] if "weights" in numbers else None
            mean = np.average(value[known], axis=0, weights=weights).tolist()
            variables[e] = Variable(e, width=len(mean), centre=tuple(mean), plain=plain)
    encoding = Encoding(
        code_terms(formula, variables, centring),
        formula.intercept,
        {name: source.column_types[name] for name in used if source.column_types[name] != "number"},
        evaluator,
        len(source.column_types) if source.positional else None,
        {name: style for name, style in source.table.date_styles.items() if name in used},
    )
    numbers["levels"] = encoding.level_matrix(usable)
    rows = Rows.of(encoding.matrix(usable), index, _sum_of_places(source, ~kept), **numbers)
    imputed = {name for e in expressions if e not in answers for name in e.columns}
    counts = counts.with_gaps({name: gaps[name] for name in gaps if name in imputed}, usable)
    notes = notes_on(_BLANK_LEVEL, [e.name for e in answers])
    if isinstance(y, Factor):
        unused = [name for name in map(label, y.values.categories) if name not in y.levels]
        notes += notes_on(_UNUSED_CLASSES, unused)
    return Design(encoding, outcome, replace(rows, source=usable), kept, counts, tuple(notes))


def _sum_of_places(source: Source, rows: Bools) -> int:
    """From 1, with each row repeated by its frequency."""
    if source.frequencies is None:
        return int((np.flatnonzero(rows) + 1).sum())
    middles = np.cumsum(source.frequencies) - (source.frequencies - 1) / 2
    return int(source.frequencies[rows] @ middles[rows])


def outcome_of(spec: ModelSpec, formula: Formula, source: Source) -> Outcome:
    named = {"y": formula.outcome, **spec.companion_columns(source)}
    if "trials" in formula.roles and "trials" in spec.companions:
        raise BayesiftError("Give either cbind(successes, failures) or trials, not both.")
    named |= formula.roles
    sources: dict[str, tuple[Expression, ...]] = {r: (e,) for r, e in named.items() if e}
    if formula.offsets:
        sources["offset"] = (*sources.get("offset", ()), *formula.offsets)
    name = formula.outcome.name if formula.outcome else str(source.arrays["y"].name)
    if formula.outcome and formula.outcome.calls[:1] == ["ordered"] and name.startswith("ordered"):
        name = ", ".join(formula.outcome.columns)  # Its levels are named wherever they matter.
    return Outcome(name, None, sources, tuple(source.arrays), spec.weight_type or "precision")


def _with_levels(outcome: Outcome, source: Source, y: Floats | Factor) -> Outcome:
    """Of two labels the event sorts last, unless the formula or stored codes set the order."""
    if not isinstance(y, Factor):
        return outcome
    y.check(outcome.name)
    as_given = len(y.levels) > 2 or any(e.tree is not None for e in outcome.sources.get("y", ()))
    as_given |= outcome.name in source.table.indicators
    levels = tuple(y.levels if as_given else sort_levels(y.levels))
    return replace(outcome, levels=levels, ordered=bool(y.values.ordered))
