"""R's formulas. One grammar gives a tree, which is expanded into terms and computed on rows."""

from bayesift.design.formula.algebra import Formula, Product, parse, parse_variable
from bayesift.design.formula.functions import Factor, label
from bayesift.design.formula.tree import Expression

__all__ = ["Expression", "Factor", "Formula", "Product", "label", "parse", "parse_variable"]
