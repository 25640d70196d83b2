import numpy as np
import pandas as pd
import pytest
from rich.cells import cell_len

import bayesift as bs
from bayesift.views import summary, tables, text, wording


@pytest.mark.parametrize(
    ("value", "sd", "shown"),
    [
        (0.00003, np.inf, "3.00e-05"),
        (-0.0, np.inf, "0"),
        (np.nan, np.inf, ""),
        (1234567.8, np.inf, "1,234,568"),
        (100.01234, 0.002, "100.0123"),
    ],
)
def test_numbers_keep_the_digits_that_matter(value, sd, shown):
    assert wording.number(value, sd) == shown


def test_near_certainty_is_not_rounded_to_certainty():
    shown = [wording.percent(p) for p in (1e-9, 0.034, 0.5, 0.996, 1 - 1e-9)]
    assert shown == ["<0.1%", "3.4%", "50%", "99.6%", ">99.9%"]


def test_names_stay_text_in_a_terminal_and_a_notebook():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.standard_normal((40, 3)), columns=["<b>x</b>", "[/b]", "a\x1b[2Jb"])
    fit = bs.select(X, X.sum(axis=1) + rng.standard_normal(40), threads=1)
    printed, page = repr(fit), fit._repr_html_()
    assert all(name in printed for name in ["<b>x</b>", "[/b]", r"a\x1b[2Jb"])
    assert "\x1b" not in printed + page
    assert "<b>" not in page
    assert "&lt;b&gt;x&lt;/b&gt;" in page


def test_wide_characters_line_up():
    grid = tables.TextTable("Title", ["term", "n"], [["温度", "1"], ["x", "22"]], "lr")
    lines = text.render(tables.Summary("T", [], [grid], [])).splitlines()[-3:]
    assert len({cell_len(line) for line in lines}) == 1


def test_a_long_table_says_what_it_leaves_out(uscrime):
    fit = bs.select("y ~ .", uscrime, threads=1)
    grid = summary.of_selection(fit._record, most=5).tables[0]
    kept, rest = fit.selected(), fit.inclusion.drop(fit.selected())
    assert len({row[0] for row in grid.rows} & {*kept}) == len(grid.rows) == 5
    assert grid.footnotes[:2] == [
        f"Not shown: {len(kept) - 5} smaller terms worth keeping or always in.",
        f"The other {len(rest)} are at {rest.max():.0%} or less.",
    ]


def test_a_binary_outcome_is_told_in_odds(birthwt):
    printed = repr(bs.select("low ~ lwt + smoke + ftv", birthwt, threads=1))
    for words in "the chance that low is 1", "odds ratio", "1 vs 0":
        assert words in printed
    assert "Intercept" not in printed
