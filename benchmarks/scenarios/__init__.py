"""Simulated tables with a known truth.

A scenario draws a table, and gives the options that its owner would pass. The outcome is `y`. The
column `real` has the coefficient EFFECT on the link scale, the columns whose names start with
`noise` have none, and any others may have either. If `real` is a treatment, the option `truth` is
its average effect. To add a scenario, write a function under `@scenario`.
"""

from scenarios import (
    dependence,
    discrete,
    families,
    gaps,
    gaussian,
    groups,
    noise,
    treatments,
    wide,
)

SECTIONS = [
    module.scenario
    for module in (gaussian, discrete, families, dependence, groups, gaps, wide, noise, treatments)
]
SCENARIOS = {name: draw for section in SECTIONS for name, draw in section.items()}
