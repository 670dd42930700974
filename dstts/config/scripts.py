"""Extract settings from other tools' Python training scripts by parsing them, without ever running them."""

import ast
import operator
import posixpath
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from dstts.errors import UserError
from dstts.files import read_text

_ARITHMETIC: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
}
_PATH_FUNCTIONS = {f"os.path.{name}": getattr(posixpath, name) for name in ("join", "dirname", "basename", "abspath")}
_NOT_STATIC = (ValueError, TypeError, ArithmeticError, RecursionError)


class Script:
    """Evaluate the assignments of a Python script statically.

    A value is evaluated only when it is requested, so lines that dstts does not need cannot cause an error.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            self._tree = ast.parse(read_text(path))
        except (SyntaxError, ValueError, RecursionError) as error:
            raise UserError(f"{path}, line {getattr(error, 'lineno', 1)}: this is not valid Python.") from error
        self._assignments = list(_assignments(self._tree.body))
        self._cache: dict[ast.expr, Any] = {}

    @property
    def names(self) -> list[str]:
        """Return the names of all variables that the script assigns, in order."""
        return list(dict.fromkeys(name for name, _ in self._assignments))

    def value(self, name: str) -> Any:
        """Return the last value that the script assigns to a variable."""
        node = next(node for assigned, node in reversed(self._assignments) if assigned == name)
        try:
            return self._value(node)
        except _NOT_STATIC as error:
            problem = f"dstts does not run this file, and cannot work out {name}. Write its value there."
            raise UserError(f"{self.path}, line {node.lineno}: {problem}") from error

    def calls(self, function: str) -> bool:
        """Tell whether the script calls a function or class with this name."""
        return self._call(function) is not None

    def keywords(self, function: str) -> tuple[dict[str, Any], list[str]]:
        """Return the keyword arguments of the script's last call to a function, and the names of unreadable ones.

        Attributes that the script later assigns to the call's result count as keyword arguments too.
        """
        unknown: list[str] = []
        call = self._call(function)
        return self._settings(call, unknown, "") if call else {}, unknown

    def _call(self, function: str) -> ast.Call | None:
        calls = (node for node in ast.walk(self._tree) if isinstance(node, ast.Call))
        named = (call for call in calls if ast.unparse(call.func).rpartition(".")[2] == function)
        return max(named, key=lambda call: call.lineno, default=None)

    def _settings(self, call: ast.Call, unknown: list[str], prefix: str) -> dict[str, Any]:
        nodes = {keyword.arg or f"**{ast.unparse(keyword.value)}": keyword.value for keyword in call.keywords}
        for target in (f"{name}." for name, node in self._assignments if node is call):
            nodes |= {name.removeprefix(target): node for name, node in self._assignments if name.startswith(target)}
        return self._evaluate_each(nodes, unknown, prefix)

    def _evaluate_each(self, nodes: dict[str, ast.expr], unknown: list[str], prefix: str) -> dict[str, Any]:
        """Evaluate each named expression, and append the names of those that cannot be evaluated to `unknown`."""
        settings = {}
        for name, node in nodes.items():
            try:
                settings[name] = self._value(node, unknown, f"{prefix}{name}.")
            except _NOT_STATIC:
                unknown.append(prefix + name)
        return settings

    def _value(self, node: ast.expr, unknown: list[str] | None = None, prefix: str = "") -> Any:
        """Evaluate a Python expression without running it.

        If the caller passes a list to collect unreadable names, a function call evaluates to a dict of its keyword
        arguments.
        """
        match node:
            case ast.Name("__file__"):
                return str(self.path.absolute())
            case ast.Name(name):
                earlier = [
                    each
                    for assigned, each in self._assignments
                    if assigned == name and _end_position(each) < _end_position(node)
                ]
                source = next((each for each in reversed(earlier) if node not in ast.walk(each)), node)
                if source is not node:
                    if source not in self._cache:  # Without the cache, a chain of sums takes exponential time.
                        self._cache[source] = self._value(source, unknown, prefix)
                    return self._cache[source]
            case ast.BinOp(left, operation, right) if type(operation) in _ARITHMETIC:
                sides = self._value(left), self._value(right)
                if all(isinstance(side, int | float) and abs(side) < 1e18 for side in sides):
                    return _ARITHMETIC[type(operation)](*sides)
            case ast.List(items) | ast.Tuple(items):
                values = [self._value(item, unknown, prefix) for item in items]
                return values if isinstance(node, ast.List) else tuple(values)
            case ast.Dict(keys, values) if unknown is not None:
                names = (str(self._value(key or value)) for key, value in zip(keys, values, strict=True))
                return self._evaluate_each(dict(zip(names, values, strict=True)), unknown, prefix)
            case ast.Call(function, arguments) if ast.unparse(function) in _PATH_FUNCTIONS:
                return _PATH_FUNCTIONS[ast.unparse(function)](*map(self._value, arguments))
            case ast.Call(_, [], [_, *_]) if unknown is not None:
                return self._settings(node, unknown, prefix)
        return ast.literal_eval(node)


def _end_position(node: ast.expr) -> tuple[int, int]:
    return node.end_lineno or 0, node.end_col_offset or 0


def _assignments(statements: Sequence[ast.stmt]) -> Iterator[tuple[str, ast.expr]]:
    """Yield the assignments that always run: at the top level, in `main`, and under `if __name__`."""
    for statement in statements:
        match statement:
            case ast.Assign(targets, value):
                yield from ((ast.unparse(target), value) for target in targets)
            case ast.AnnAssign(target, value=ast.expr() as value):
                yield ast.unparse(target), value
            case ast.FunctionDef(name="main", body=body) | ast.If(ast.Compare(ast.Name("__name__")), body):
                yield from _assignments(body)
