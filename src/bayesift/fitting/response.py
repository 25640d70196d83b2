"""Settle the family of a table, and code the table as that family needs."""

from dataclasses import replace

from bayesift.design.build import Design, build
from bayesift.design.spec import ModelSpec
from bayesift.design.terms import Centring, Roles
from bayesift.errors import BayesiftError, notes_on
from bayesift.families import Family, family_of_records, implied_family

_UNSHRUNK = (
    "a factor of many levels has no scale of its own, and may be missed: {}. If it groups the "
    "rows, name it in cluster=."
)


def coded_for(
    spec: ModelSpec, family: Family | None, centring: Centring, roles: Roles
) -> tuple[Design, Family]:
    """The rows as numbers, with an outcome that suits the family."""
    family = family or family_of_records(spec.outcome)
    if family is not None:
        given = family.roles_of(spec.outcome)
        spec = replace(spec, outcome=given.pop("y"), companions={**spec.companions, **given})
    design = build(spec, centring, roles)
    if family is None:
        family, notes = implied_family(design.outcome, design.rows.y)
        design = design._replace(notes=(*design.notes, *notes))
    if family.has_nuisance and not design.encoding.intercept:
        raise BayesiftError(f"The {family.name} family cannot take a formula with - 1 or + 0.")
    if design.encoding.by_level and not family.takes_levels:
        if not (centring.absorbs or centring.shrinks):
            raise BayesiftError(f"The {family.name} family cannot take (1 | g). Use cluster=.")
        large = [name for name, f in design.encoding.by_level.items() if f.coding == "shrunk"]
        design, _ = coded_for(spec, family, centring._replace(absorbs=False, shrinks=False), roles)
        notes = notes_on(f"In the {family.name} family, {_UNSHRUNK}", large)
        return design._replace(notes=(*design.notes, *notes)), family
    design = family.coded(design)
    family.check_response(design.outcome, design.rows)
    if spec.weight_type is not None:
        family.check_weights(spec.weight_type)
    return design, family
