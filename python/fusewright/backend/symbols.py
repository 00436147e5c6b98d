"""PyTorch's symbolic numbers, as expressions of the fusion and as formulas over the frame."""

import functools
import math
import operator
from typing import Any

import sympy
import torch
from torch.utils._sympy import functions
from torch.utils._sympy.printers import PythonPrinter
from torch.utils._sympy.symbol import SymT, symbol_is_type

import fusewright as fw

from .steps import Constant, Formula, Operand

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)

Size = int | fw.Expr


def free_symbols(tree: Any) -> set[sympy.Symbol]:
    """Of a number, a tensor's layout, or a list of them."""
    if isinstance(tree, SYMBOLIC):
        return set(tree.node.expr.free_symbols)
    if isinstance(tree, torch.Tensor):
        return free_symbols([*tree.shape, *tree.stride()])
    if isinstance(tree, list | tuple):
        return set().union(*map(free_symbols, tree))
    return set()


def depends_on_data(tree: Any) -> bool:
    kinds = (SymT.UNBACKED_INT, SymT.UNBACKED_FLOAT)
    return any(symbol_is_type(each, kinds) for each in free_symbols(tree))


def bare_symbol(number: Any) -> sympy.Symbol | None:
    is_bare = isinstance(number, SYMBOLIC) and number.node.expr.is_Symbol
    return number.node.expr if is_bare else None


class _FramePrinter(PythonPrinter):
    def __init__(self, slots: dict[sympy.Symbol, int]) -> None:
        super().__init__()
        self._slots = slots

    def _print_Symbol(self, symbol: sympy.Symbol) -> str:
        return f"frame[{self._slots[symbol]}]"

    def _print_Float(self, number: sympy.Float) -> str:
        return repr(float(number))  # sympy would round it to 15 digits

    def _print_Not(self, negation: sympy.Not) -> str:
        return f"(not ({self.doprint(negation.args[0])}))"


def _formula(text: str) -> Formula:
    # The text holds only numbers, operators and slots.
    return Formula(eval(f"lambda frame: {text}", {"math": math, "torch": torch}))


def formula_of(expr: sympy.Basic, slots: dict[sympy.Symbol, int]) -> Formula:
    return _formula(_FramePrinter(slots).doprint(expr))


class Symbols:
    """Knows the symbols that the graph's arguments give; the others depend on data."""

    def __init__(self) -> None:
        self.slots: dict[sympy.Symbol, int] = {}
        # What the fusion needs as scalar arguments.
        self.arguments: dict[sympy.Expr, tuple[fw.Expr, Operand]] = {}
        self._exprs: dict[sympy.Expr, Size] = {}

    def knows(self, tree: Any) -> bool:
        return free_symbols(tree) <= self.slots.keys()

    def operand(self, tree: Any) -> Operand:
        """A number, or nested sequences of numbers, which become tuples."""
        if not free_symbols(tree):
            return Constant(self._constant(tree))
        return _formula(self._text(tree))

    def size(self, number: int | torch.SymInt) -> Size:
        if isinstance(number, int):
            return number
        # Only a constant 1 broadcasts. Tracing has guarded on whether a size is 1.
        if number.node.has_hint() and number.node.hint == 1 and number == 1:
            return 1
        return self.integer(number)

    def sizes(self, numbers: Any) -> list[Size]:
        return [self.size(number) for number in numbers]

    def integer(self, number: int | torch.SymInt) -> Size:
        return number if isinstance(number, int) else self._convert(number.node.expr)

    def integers(self, numbers: Any) -> list[Size]:
        return [self.integer(number) for number in numbers]

    def _constant(self, tree: Any) -> Any:
        if isinstance(tree, list | tuple):
            return tuple(map(self._constant, tree))
        return tree.node.pytype(tree.node.expr) if isinstance(tree, SYMBOLIC) else tree

    def _text(self, tree: Any) -> str:
        if isinstance(tree, list | tuple):
            return "(" + "".join(f"{self._text(item)}, " for item in tree) + ")"
        if not isinstance(tree, SYMBOLIC):
            return repr(tree)
        text: str = _FramePrinter(self.slots).doprint(tree.node.expr)
        return f"float({text})" if isinstance(tree, torch.SymFloat) else text

    def _convert(self, expr: sympy.Expr) -> Size:
        if expr not in self._exprs:
            converted = int(expr) if expr.is_Integer else self._from_parts(expr)
            self._exprs[expr] = self._argument(expr) if converted is None else converted
        return self._exprs[expr]

    def _from_parts(self, expr: sympy.Expr) -> Size | None:
        if not all(part.is_integer for part in expr.args):
            return None
        combine: Any
        if isinstance(expr, sympy.Add):
            combine = operator.add
        elif isinstance(expr, sympy.Mul):
            combine = operator.mul
        elif isinstance(expr, functions.Max | sympy.Max):
            combine = fw.max_of
        elif isinstance(expr, functions.Min | sympy.Min):
            combine = fw.min_of
        elif isinstance(expr, functions.FloorDiv) and expr.args[1].is_nonnegative:
            combine = operator.floordiv
        elif isinstance(expr, functions.Mod | functions.PythonMod) and expr.args[1].is_nonnegative:
            combine = operator.mod
        elif isinstance(expr, sympy.Pow) and expr.exp.is_Integer and expr.exp > 0:
            return functools.reduce(operator.mul, [self._convert(expr.base)] * int(expr.exp))
        else:
            return None
        result: Size = functools.reduce(combine, map(self._convert, expr.args))
        return result

    def _argument(self, expr: sympy.Expr) -> fw.Expr:
        """A symbol, or an expression that the fusion cannot write, is computed here."""
        symbol = fw.Expr.symbol(f"n{len(self.arguments)}", signed=not expr.is_nonnegative)
        self.arguments[expr] = symbol, formula_of(expr, self.slots)
        return symbol
