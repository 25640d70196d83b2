"""How a formula's expressions, and what they learned from the fitted rows, are stored."""

import ast
import re
from typing import Any

from bayesift.archive import PLAIN, Codec, mapping, optional, record, sequence
from bayesift.design.data import ModelData
from bayesift.design.encoding import Evaluator
from bayesift.design.formula.functions import FUNCTIONS
from bayesift.design.formula.tree import Expression, Node


def _write_node(node: Node) -> Any:
    children = [[label, _write_node(child)] for label, child in node.children]
    return {"kind": node.kind, "value": node.value, "children": children}


def _read_node(content: Any) -> Node:
    if content["kind"] not in ("number", "string", "column", "name", "call", "operation"):
        raise ValueError(content["kind"])
    children = tuple((label, _read_node(child)) for label, child in content["children"])
    return Node(content["kind"], content["value"], children)


_STATES = Codec(
    lambda states: [[_write_node(call), state] for call, state in states.items()],
    lambda content: {_read_node(call): dict(state) for call, state in content},
)
_TREE = optional(Codec(_write_node, _read_node))
EXPRESSION = record(Expression, {"name": PLAIN, "columns": sequence(), "tree": _TREE})
EVALUATOR = record(Evaluator, {"states": _STATES, "borrowed": mapping()})

# Format 1 held Python code, with _0, _1, ... for the columns, and some names of its own.
_SYMBOLS = {"Add": "+", "Sub": "-", "Mult": "*", "Div": "/", "FloorDiv": "%/%", "Mod": "%%"}
_SYMBOLS |= {"Pow": "^", "USub": "-", "UAdd": "+", "Not": "!", "And": "&", "Or": "|", "In": "%in%"}
_SYMBOLS |= {"Eq": "==", "NotEq": "!=", "Lt": "<", "LtE": "<=", "Gt": ">", "GtE": ">="}
_RENAMED = {"date": "as.Date", "integer": "as.integer", "numeric": "as.numeric"}
_RENAMED |= {"maximum": "pmax", "minimum": "pmin", "where": "ifelse"}
_KEYWORDS = {"boundary": "Boundary.knots", "contrasts": "contr", "text": "x", "a": "", "b": ""}


def foreign_calls(data: ModelData) -> list[str]:
    expressions = [part.expression for term in data.encoding.terms for part in term.variables]
    expressions += [e for own in data.outcome.sources.values() for e in own]
    calls = [name for e in expressions for name in e.calls if name not in FUNCTIONS]
    calls += [name for name, value in data.encoding.evaluator.borrowed.items() if callable(value)]
    return list(dict.fromkeys(calls))


def migrate_expressions(data: Any) -> None:
    """Bring format 1's content up to format 2, in place. It keeps Python's precedence."""
    evaluator = data["encoding"]["evaluator"]
    old_states, evaluator["states"] = dict(evaluator["states"]), []

    def node(kind: str, value: str, labels: Any = (), operands: Any = ()) -> Any:
        children = [[label, translate(item)] for label, item in zip(labels, operands, strict=True)]
        return {"kind": kind, "value": value, "children": children}

    def translate(code: ast.expr) -> Any:
        match code:
            case ast.Constant(str(text)):
                return node("string", text)
            case ast.Constant(int(number) | float(number)) if not isinstance(number, bool):
                return node("number", repr(float(number)))
            case ast.Name(name) if re.fullmatch(r"_\d+", name):
                return node("column", expression["columns"][int(name[1:])])
            case ast.Name() | ast.Attribute() | ast.Constant(bool()):
                return node("name", ast.unparse(code))
            case ast.List(items) | ast.Tuple(items):
                return node("call", "list", [""] * len(items), items)
            case ast.UnaryOp(op, operand):
                return node("operation", "", [_SYMBOLS[type(op).__name__]], [operand])
            case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]):
                first = translate(left)
                if first["kind"] != "operation" or len(first["children"]) == 1:
                    first = {"kind": "operation", "value": "", "children": [["", first]]}
                first["children"].append([_SYMBOLS[type(op).__name__], translate(right)])
                return first
            case ast.BoolOp(op, items):
                symbols = [_SYMBOLS[type(op).__name__]] * (len(items) - 1)
                return node("operation", "", ["", *symbols], items)
            case ast.Call(function, items, options):
                name = ast.unparse(function).removeprefix("np.").removeprefix("numpy.")
                labels = ["right" if (name, i) == ("cut", 2) else "" for i in range(len(items))]
                labels += [_KEYWORDS.get(str(option.arg), str(option.arg)) for option in options]
                operands = [*items, *(option.value for option in options)]
                call = node("call", _RENAMED.get(name, name), labels, operands)
                if state := states.get(f"{name} at {code.col_offset}"):
                    evaluator["states"].append([call, dict(state)])
                return call
        raise ValueError(ast.unparse(code))

    parts = [part for term in data["encoding"]["terms"] for part in term["parts"]]
    sources = [expression for _, own in data["outcome"]["sources"] for expression in own]
    for expression in [*(part["expression"] for part in parts), *sources]:
        code, states = expression.pop("code"), dict(old_states.get(expression["name"], []))
        expression["tree"] = code and translate(ast.parse(code.strip(), mode="eval").body)
