"""Stored fits: `schema` is today's format, and `migrations` brings older files up to it."""

from bayesift.archive import read_archive, write_archive
from bayesift.errors import BayesiftError, listing
from bayesift.files import FilePath
from bayesift.fitting.records import FitRecord
from bayesift.storage import schema
from bayesift.storage.expressions import foreign_calls
from bayesift.storage.migrations import MIGRATIONS


def write_fit(fit: FitRecord, path: FilePath) -> None:
    if functions := foreign_calls(fit.data):
        raise BayesiftError(
            f"This fit cannot be stored: its formula calls {listing(functions)}, and a stored fit "
            "never holds or runs code. Put the result in a column of the table, and fit again."
        )
    write_archive(path, "fit", schema.FORMAT, schema.write(fit.without_rows()))


def read_fit(path: FilePath) -> FitRecord:
    with read_archive(path, "fit", schema.FORMAT) as (version, content):
        for older in range(version, schema.FORMAT):
            content = MIGRATIONS[older](content)
        fit = schema.read(content)
        if functions := foreign_calls(fit.data):
            raise BayesiftError(
                f"its formula calls {listing(functions)}, which a stored fit may not call."
            )
        if not _is_whole(fit):
            raise BayesiftError("it is damaged: its parts do not fit together.")
    return fit


def _is_whole(fit: FitRecord) -> bool:
    """The kernels trust these shapes and indices."""
    posterior, size = fit.posterior, len(fit.coefficients.coefficients)
    if posterior.background and not posterior.background.fits(size, len(posterior.used)):
        return False
    return len(posterior.centre) == len(posterior.origin) == size and all(
        block.root.shape == (*block.theta.shape, block.theta.shape[1])
        and block.columns.shape == block.theta.shape
        and block.fit.shape == block.weight.shape == block.shrinkage.shape == block.noise.shape
        and (block.draws is None or block.draws.shape == (len(block.fit), block.theta.shape[1]))
        and ((block.columns >= 0) & (block.columns < size)).all()
        and ((block.fit >= 0) & (block.fit < len(block.columns))).all()
        for block in posterior.blocks
    )
