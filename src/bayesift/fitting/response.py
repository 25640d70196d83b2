"""Settle the family of a table, and code the table as that family needs."""

from dataclasses import replace

from bayesift.design.build import Design, build
from bayesift.design.spec import ModelSpec
from bayesift.design.terms import Centring, Roles
from bayesift.errors import BayesiftError
from bayesift.families import Family, family_of_records, implied_family


def coded_for(
    spec: ModelSpec, family: Family | None, centring: Centring, roles: Roles
) -> tuple[Design, Family]:
    """The rows as numbers, with an outcome that suits the family."""
    family = family or family_of_records(spec.outcome)
    if family is not None:
        given = family.roles_of(spec.outcome)
        spec = replace(spec, outcome=given.pop("y"), companions={**spec.companions, **given})
    design = build(spec, centring, roles)
    notes: list[str] = []
    if family is None:
        family, notes = implied_family(design.outcome, design.rows.y)
    if family.has_nuisance and not design.encoding.intercept:
        raise BayesiftError(f"The {family.name} family cannot take a formula with - 1 or + 0.")
    if not family.absorbs and any(
        f.coding == "absorbed" for f in design.encoding.by_level.values()
    ):
        design = build(spec, centring._replace(absorbs=False), roles)
    design = family.coded(design._replace(notes=(*design.notes, *notes)))
    family.check_response(design.outcome, design.rows)
    if spec.weight_type is not None:
        family.check_weights(spec.weight_type)
    return design, family
