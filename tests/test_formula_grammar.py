"""The grammar against R's stored values, and against brackets that leave it no choice."""

import pickle
import random
import re
from itertools import chain
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from conftest import reference
from numpy.testing import assert_allclose, assert_array_equal

import bayesift as bs
from bayesift.design.encoding import Evaluator
from bayesift.design.formula import parse, parse_variable
from bayesift.design.source import Source

R = reference("formulas")
ROWS = pd.DataFrame(R["rows"]).astype({"day": "datetime64[s]"})
SOURCE = Source.of(ROWS)
MANUAL = (Path(__file__).parents[1] / "docs" / "formulas.md").read_text(encoding="utf-8")

# The order of R's help page "Syntax", from tight to loose.
TIGHTNESS = {
    operator: -place
    for place, row in enumerate(
        ["^ **", "neg", ":", "%% %/% %in%", "* /", "+ -", "< > <= >= == !=", "not", "&", "|"]
    )
    for operator in row.split()
}
PREFIXES = {"neg": "-", "not": "!"}


def compute(text, **scope):
    return Evaluator()(parse_variable(text, list(ROWS)), SOURCE, scope)


def random_tree(rng, operators, leaves, depth):
    """A leaf, (prefix, operand) or (operator, left, right)."""
    if depth == 0 or rng.random() < 0.15:
        return rng.choice(leaves)
    operator = rng.choice(operators)
    arity = 1 if operator in PREFIXES else 2
    return operator, *(random_tree(rng, operators, leaves, depth - 1) for _ in range(arity))


def bracketed(tree):
    if isinstance(tree, str):
        return tree
    if tree[0] in PREFIXES:
        return f"({PREFIXES[tree[0]]}{bracketed(tree[1])})"
    return f"({bracketed(tree[1])} {tree[0]} {bracketed(tree[2])})"


def bare(tree, least=-99):
    """With brackets only around what binds looser than `least`."""
    if isinstance(tree, str):
        return tree
    operator, own = tree[0], TIGHTNESS[tree[0]]
    if operator in PREFIXES:
        text = PREFIXES[operator] + bare(tree[1], own)
    else:
        groups_right = own == TIGHTNESS["^"]
        groups_left = not groups_right and own != TIGHTNESS["<"]
        left = bare(tree[1], own if groups_left else own + 1)
        text = f"{left} {operator} {bare(tree[2], own if groups_right else own + 1)}"
    return text if own >= least else f"({text})"


def random_arithmetic(rng):
    operators = [operator for operator in TIGHTNESS if operator not in (":", "%in%")]
    tree = random_tree(rng, operators, ["x", "m", "age", "2", "3", "0.5"], 3)
    if rng.random() < 0.3:
        ends = [random_tree(rng, ["neg", "+", "*", "^"], ["1", "2"], 1) for _ in range(2)]
        member = "%in%", random_tree(rng, operators, ["m", "2"], 1), (":", *ends)
        tree = rng.choice(["+", "*", "%%", "=="]), tree, member
    return "+", tree, "x"


def random_terms(rng):
    operators = ["+", "+", "+", "-", "*", ":", "/", "%in%"]
    tree = random_tree(rng, operators, [*"abcde", "log(a)"], 3)
    if rng.random() < 0.4:
        power = "^", random_tree(rng, ["+", "*"], [*"abcde"], 2), rng.choice("23")
        tree = rng.choice(operators), *rng.sample([tree, power], 2)
    if rng.random() < 0.3:
        tree = rng.choice("+-"), *rng.sample([tree, rng.choice(["0", "1", ("neg", "1")])], 2)
    return tree


def values_or_none(text):
    try:
        return compute(f"I({text})")
    except bs.BayesiftError:
        return None


def terms_or_none(text):
    try:
        formula = parse(f"y ~ {text}", [*"abcdey"])
    except bs.BayesiftError:
        return None
    return [[variable.name for variable in term] for term in formula.terms], formula.intercept


def test_arithmetic_equals_its_bracketed_form():
    rng, finite = random.Random(0), 0
    for _ in range(1500):
        tree = random_arithmetic(rng)
        expected = values_or_none(bracketed(tree))
        assert_array_equal(values_or_none(bare(tree)), expected, err_msg=bare(tree))
        finite += expected is not None
    assert finite > 1000


def test_terms_equal_their_bracketed_form():
    rng, accepted = random.Random(0), 0
    for _ in range(1500):
        tree = random_terms(rng)
        expected = terms_or_none(bracketed(tree))
        assert terms_or_none(bare(tree)) == expected, bare(tree)
        accepted += expected is not None
    assert accepted > 1000


@pytest.mark.parametrize("call", R["values"])
def test_values_are_those_of_r(call):
    if call.startswith("cbind"):
        formula = parse(f"{call} ~ x", list(ROWS))
        successes, trials = (
            Evaluator()(e, SOURCE) for e in (formula.outcome, formula.roles["trials"])
        )
        values = np.column_stack([successes, trials - successes])
    else:
        values = compute(call)
    assert_allclose(values, R["values"][call], rtol=1e-10, atol=1e-12)


def documented(heading):
    """The code in the table under a heading of the manual."""
    section = MANUAL.split(f"## {heading}\n")[1].split("\n## ")[0]
    rows = [line.replace(r"\|", "|") for line in section.splitlines() if line.startswith("|")]
    return [re.findall(r"`(.*?)`", row) for row in rows]


def operators_in(texts):
    return set(re.findall(r"%\S*?%|[<>=!]=|\*\*|(?<!\w)\.|[-+*/^:<>&|!]", " ".join(texts)))


def test_r_has_a_value_for_every_documented_function():
    stored = set(re.findall(r"[\w.]+", " ".join([*R["fits"], *R["values"]])))
    outcomes = (Path(__file__).parent / "data" / "families.R").read_text()
    stored |= {"Surv", "strata", "ordered"} & set(re.findall(r"(\w+)\(", outcomes))
    code = [code for row in documented("Functions") for code in row]
    functions = {re.match(r"[\w.]+", text)[0] for text in code}
    code += [code for row in documented("Operators") for code in row]
    functions |= set(re.findall(r"([\w.]+)\(", " ".join(code)))
    assert len(functions) > 40
    assert functions <= stored


def test_r_has_a_value_for_every_documented_operator():
    *for_terms, for_numbers = documented("Operators")
    outside_calls = [re.sub(r"\w\(.*\)", "", formula) for formula in R["fits"]]
    assert ["(1 | school)"] in for_terms  # lm has no such term: test_levels.py asks lme4.
    for_terms.remove(["(1 | school)"])
    assert {".", "%in%"} < operators_in(chain(*for_terms)) <= operators_in(outside_calls)
    assert {"|", "%/%"} < operators_in(for_numbers) <= operators_in(R["values"])


@pytest.mark.parametrize(
    ("python", "r"),
    [
        ("10 * age // 10 + x * age % 2", "(10 * age) %/% 10 + (x * age) %% 2"),
        ("not x > 0 and m < 1 or age > 59", "!x > 0 & m < 1 | age > 59"),
        ("m + 1 in [1, 2] and g in ('p', 'q')", "(m + 1) %in% 1:2 & g != 'r'"),
        ("np.where(x > 0, True, False) * numpy.e", "(x > 0) * exp(1)"),
        ("np.minimum(x, np.inf) * np.pi / 1_000", "x * pi / 1e3"),
        ("np.round(x - np.mean(x), 1)", "round(center(x), 1)"),
    ],
)
def test_pythons_spellings(python, r):
    assert_allclose(compute(f"I({python})"), compute(f"I({r})"))


def test_the_callers_variable_hides_a_constant():
    assert_allclose(compute("I(x * T + F + pi)", T=5, F=2, pi=3)[:, 0], ROWS.x * 5 + 5)
    with pytest.raises(bs.BayesiftError, match="TRUE or FALSE"):
        compute("poly(x, 2, raw = F)", F=re)


@pytest.mark.parametrize("call", ["poly(x, 2, raw=T)", "scale(x, T)", "cut(x, 2, right=T)"])
def test_a_column_called_t_is_not_true(call):
    with pytest.raises(bs.BayesiftError, match="TRUE"):
        bs.regress(f"age ~ {call}", ROWS.assign(T=ROWS.m))


@pytest.mark.parametrize(
    "call",
    [
        "poly(x, m)",
        "cut(x, 2, TRUE)",
        "cut(x, 2, FALSE, TRUE)",
        "bs(x, 5, 0, 3, TRUE)",
        "ns(x, 2, 0, TRUE)",
        "C(g, contr.sum, 1)",
        "I(x - mean(x, 0.2))",
        "max(x, 0)",
        "scale(poly(x, 2))",
        "I(x:m)",
    ],
)
def test_what_r_would_read_otherwise_is_refused(call):
    with pytest.raises(bs.BayesiftError, match="Cannot compute"):
        compute(call)


@pytest.mark.parametrize(
    "code",
    [
        "bs.files.os.mkdir('made')",
        "np.savetxt('made', x)",
        "numpy.save('made', x)",
        "np.add.reduce(x)",
        "watch(np.savetxt)",
        "bs.__version__",
        "watch(x).tofile('made')",
        "watch(x)('made')",
    ],
)
def test_a_dotted_name_is_refused_before_anything_runs(code, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    seen = []
    with pytest.raises(bs.BayesiftError):
        compute(f"I(watch(x) + {code})", bs=bs, np=np, numpy=np, watch=seen.append)
    assert not seen
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("call", ["exp(m, x)", "np.exp(m, out=x)", "np.add(m, m, x)"])
def test_a_ufunc_takes_no_out(call):
    with pytest.raises(bs.BayesiftError, match="argument"):
        compute(call)


@pytest.mark.filterwarnings("error")
def test_a_statistic_is_not_recomputed_on_new_rows():
    fit = bs.regress("age ~ I((x - mean(x)) / sd(x))", ROWS)
    assert_allclose(fit.predict(ROWS[:1]), fit.predict(ROWS)[:1])


def test_long_sums_are_not_deep():
    names = [f"x{i}" for i in range(5000)]
    formula = parse(f"y ~ {' + '.join(names)} - x7", [*names, "y"])
    assert formula.columns == names[:7] + names[8:]
    text = f"I(x{' + m - x' * 2000})"
    assert_allclose(compute(text)[:, 0], 2000 * ROWS.m - 1999 * ROWS.x)
    expression = parse_variable(text, list(ROWS))
    assert pickle.loads(pickle.dumps(expression)) in {expression}


def test_the_deepest_expression_can_be_pickled():
    expression = parse_variable("abs(" * 99 + "x" + ")" * 99, list(ROWS))
    assert pickle.loads(pickle.dumps(expression)) in {expression}


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ("(" * 3000 + "x" + ")" * 3000, "nests more than"),
        ("abs(" * 3000 + "x" + ")" * 3000, "nests more than"),
        ("-" * 3000 + "x", "nests more than"),
        ("I(" + "x^" * 3000 + "x)", "nests more than"),
        ("I(" + "(" * 40 + "x" + "^1 * 1 + 1 > 0 & 1 | 1)" * 40 + ")", "nests more than"),
        ("x:" * 3000 + "x", "crosses more than"),
        ("I(m %in% 1:1e9)", "at most 10,000 values"),
        ("ns(x, knots = 1:9999 / 1e4)", "to 200"),
    ],
    ids=lambda text: text[:20],
)
def test_limits(terms, message):
    with pytest.raises(bs.BayesiftError, match=message):
        bs.regress(f"age ~ {terms}", ROWS)
