"""Which terms matter?"""

import math
import time
from dataclasses import replace

from bayesift.api.arguments import takes
from bayesift.api.treatment import fit_treatment
from bayesift.design.data import ModelData
from bayesift.design.levels.effects import Pilot
from bayesift.design.source import Source
from bayesift.design.spec import COMPANIONS, ModelSpec
from bayesift.errors import warn
from bayesift.families import Family
from bayesift.files import FilePath
from bayesift.fitting.adapt import adapt
from bayesift.fitting.levels.inclusion import revised_pilot
from bayesift.fitting.odd_rows import weigh_odd_rows
from bayesift.fitting.options import RunOptions, SelectOptions
from bayesift.fitting.prepare import prepare
from bayesift.fitting.recipe import Recipe
from bayesift.fitting.records import Priors, SelectionRecord
from bayesift.fitting.selection import fit_selection
from bayesift.fitting.unprotected import unprotected_notes
from bayesift.io import Table
from bayesift.moments import Moments
from bayesift.parallel import Workers, single_threaded_blas
from bayesift.priors import as_model_prior, as_prior
from bayesift.progress import progress_bar
from bayesift.results.selection import Selection
from bayesift.search.context import Context, NoCheckpoint
from bayesift.search.result import SearchOptions
from bayesift.signatures import as_call, changed_fields, options_of


@takes(SelectOptions)
def select(spec: ModelSpec, options: SelectOptions) -> Selection:
    """Weigh every subset of the terms, and average over them.

    Call it as `select("y ~ .", table)`, `select(X, y)`, `select(table, "y")` or `select(moments)`.
    A table may be pandas, polars, pyarrow or a file's path; X may also be an array or sparse.
    A prior or a family is given by name, or as an object such as `HyperG(4)`.
    """
    return Selection(_with_treatment(spec, options))


def _with_treatment(spec: ModelSpec, options: SelectOptions) -> SelectionRecord:
    if options.treatment is None:
        record = search_models(spec, options)
        return replace(record, notes=(*record.notes, *unprotected_notes(record)))
    record = fit_treatment(search_models, spec, options, search_models)
    priors = replace(record.priors, model_prior=as_model_prior(options.model_prior))
    return replace(record, call=_printed_call(spec, options, priors, record.data))


def search_models(spec: ModelSpec, options: SelectOptions) -> SelectionRecord:
    priors = Priors(as_prior(options.prior), as_model_prior(options.model_prior), options.max_size)
    search = SearchOptions(options.method, options.tolerance, options.max_time, options.seed)
    workers = Workers(options.threads, options.executor)
    with single_threaded_blas(), progress_bar(options.progress) as report:
        centring = priors.prior.centring(True, options.heredity)
        prepared, family = prepare(spec, options, centring, options.groups, options.heredity)
        n_rows, prepared = prepared.n_rows, weigh_odd_rows(prepared, family, priors.prior)

        def again(source: Source) -> ModelData:
            data, _ = prepare(spec.on(source), options, centring, options.groups, options.heredity)
            return weigh_odd_rows(data, family, priors.prior)

        def fit(path: FilePath | None, pilot: Pilot | None) -> tuple[SelectionRecord, list[str]]:
            prior, errors = priors.prior, options.errors
            data, choice = adapt(prepared, family, prior, errors, prior.adapts, None, pilot, again)
            data, checkpoint = replace(choice.applied_to(data), n_rows=n_rows), NoCheckpoint()
            if path is not None:
                from bayesift.search.enumeration.checkpoint import Checkpoint

                settings = priors, family, data.outcome.weight_type, options.errors
                checkpoint = Checkpoint(path, data, settings)
            context = Context(workers, report, checkpoint)
            record, warnings = fit_selection(data, family, priors, search, context)
            return record, [*choice.warnings, *warnings]

        deadline = time.monotonic() + (search.max_time or math.inf)
        record, warnings = fit(options.checkpoint, None)
        has_time = record.result.converged or time.monotonic() < deadline
        if has_time and (pilot := revised_pilot(record.data, record.result)):
            record, warnings = fit(None, pilot)
    for warning in warnings:
        warn(warning)
    call = _printed_call(spec, options, priors, record.data)
    recipe = Recipe.of(search_models, spec, options, prepared, record.data, family)
    return replace(record, call=call, recipe=recipe).guarded()


def _printed_call(spec: ModelSpec, options: SelectOptions, priors: Priors, data: ModelData) -> str:
    """The Python that repeats the fit. It spells out the priors, and what was chosen for it."""
    table = "table" if spec.formula or isinstance(spec.outcome, str) else "X"
    if isinstance(spec.data, Moments):
        table = spec.data.origin
    elif isinstance(spec.data, Table) and spec.data.reading and changed_fields(spec.data.reading):
        table = as_call("bs.read_table", "path", **changed_fields(spec.data.reading))
    arguments = [table] if spec.formula is None else [repr(spec.formula), table]
    if spec.outcome is not None:
        arguments.append(repr(spec.outcome) if isinstance(spec.outcome, str) else "y")
    for role, value in spec.companions.items():
        arguments.append(f"{role}={value!r}" if isinstance(value, str) else f"{role}={role}")
    spelled = {"prior": priors.prior, "model_prior": priors.model_prior}
    if data.outcome.weight_type == "sampling":
        options = replace(options, weight_type="sampling")
    # Naming the errors would stop the order of the rows from being allowed for.
    found_order = {"time", "cluster"}.intersection(data.outcome.arrays) - set(spec.companions)
    if data.adjustment is not None and data.adjustment.is_in_full and not found_order:
        options = replace(options, errors=data.errors)
    rest = changed_fields(options, but=[*spelled, *COMPANIONS, *options_of(RunOptions)])
    if isinstance(options.family, Family) and not changed_fields(options.family):
        rest["family"] = options.family.name  # Its class need not be in `bs`.
    return as_call("bs.select", *arguments, **spelled, **rest)
