"""Stored fits.

The file holds the records below under their class and field names, so those names are the format.
To change one, raise FORMAT and migrate the older files on reading.
"""

from dataclasses import replace

from bayesift.archive import Archive
from bayesift.design.cross_products import QRCrossProducts
from bayesift.design.encoding import Encoding, Evaluator, Part, Term
from bayesift.design.expression import Expression
from bayesift.design.layout import TermLayout
from bayesift.design.outcome import Outcome
from bayesift.errors import BayesiftError, listing
from bayesift.families import FAMILIES
from bayesift.files import FilePath
from bayesift.marginal.base import MixtureBlock
from bayesift.marginal.least_squares import ExactMoments
from bayesift.posterior.fit import Fit
from bayesift.posterior.joint_inclusion import TermCorrelation
from bayesift.posterior.mixture import Mixture
from bayesift.posterior.regression import Marginals, Regression
from bayesift.posterior.selection import Details, Selection
from bayesift.priors import MODEL_PRIORS, PRIORS, NormalInverseGamma, SizePrior
from bayesift.search.result import SearchOptions, SearchResult
from bayesift.search.space import ModelSpace
from bayesift.solve import Priors, Solution
from bayesift.study import ModelData

FORMAT = 1

_NAMED = [type(known) for table in (FAMILIES, PRIORS, MODEL_PRIORS) for known in table.values()]
_DESIGN = [
    ModelData,
    Encoding,
    Evaluator,
    Term,
    Part,
    Expression,
    Outcome,
    TermLayout,
    QRCrossProducts,
]
_SEARCH = [Priors, SearchOptions, Solution, ModelSpace, SearchResult, ExactMoments]
_POSTERIOR = [Selection, Details, TermCorrelation, Regression, Marginals, Mixture, MixtureBlock]
_ARCHIVE = Archive(
    "fit", FORMAT, [*_NAMED, NormalInverseGamma, SizePrior, *_DESIGN, *_SEARCH, *_POSTERIOR]
)


def save(fit: Fit, path: FilePath) -> None:
    if functions := _foreign_calls(fit._study):
        raise BayesiftError(
            f"This fit cannot be stored: its formula calls {listing(functions)}, and a stored fit "
            "never holds or runs code. Put the result in a column of the table, and fit again."
        )
    if isinstance(fit, Selection):
        _ARCHIVE.write(path, replace(fit._settled(), _threads=None))
    elif isinstance(fit, Regression):
        _ARCHIVE.write(path, replace(fit, _study=fit._study.without_rows()))


def load(path: FilePath) -> Selection | Regression:
    """Read a fit that `save` wrote. Nothing in the file is run as code."""
    fit = _ARCHIVE.read(path)
    if not isinstance(fit, Selection | Regression) or not _is_whole(fit):
        raise BayesiftError(f"{str(path)!r} is damaged: its parts do not fit together.")
    if calls := _foreign_calls(fit._study):
        raise BayesiftError(
            f"Cannot read {str(path)!r}: its formula calls {listing(calls)}, which a stored fit "
            "may not call."
        )
    return fit


def _foreign_calls(study: ModelData) -> list[str]:
    expressions = [part.expression for term in study.encoding.terms for part in term.parts]
    expressions += [e for own in study.outcome.sources.values() for e in own]
    calls = [name for expression in expressions for name in expression.foreign_calls]
    calls += [name for name, value in study.encoding.evaluator.borrowed.items() if callable(value)]
    return list(dict.fromkeys(calls))


def _is_whole(fit: Selection | Regression) -> bool:
    """The kernels trust these shapes and indices, and every expression must parse."""
    try:
        _foreign_calls(fit._study)
        mixture, size = fit._mixture, len(fit._study.encoding.coefficients)
        return len(mixture.centre) == len(mixture.origin) == size and all(
            block.root.shape == (*block.theta.shape, block.theta.shape[1])
            and block.columns.shape == block.theta.shape
            and block.fit.shape == block.weight.shape == block.shrinkage.shape == block.noise.shape
            and ((block.columns >= 0) & (block.columns < size)).all()
            and ((block.fit >= 0) & (block.fit < len(block.columns))).all()
            for block in mixture.blocks
        )
    except (AttributeError, TypeError, ValueError, IndexError, SyntaxError, RecursionError):
        return False
