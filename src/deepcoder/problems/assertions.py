"""Splits assertion code into tests, and works out which names it takes from the program."""

import ast
import builtins
import importlib
import sys
from collections.abc import Sequence
from contextlib import suppress
from functools import cache

from deepcoder.errors import BadRow
from deepcoder.judge.runtime.program import STARRED
from deepcoder.problems.values import parse_python
from deepcoder.records import Case, Suite

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_MAIN_GUARDS = ("__name__ == '__main__'", "'__main__' == __name__")
_NEEDS_A_RUNNER = "needs pytest or unittest, which the judge does not run; give the tests as a script of assertions"
_LIBRARY_NAMES = {"Counter", "OrderedDict", "defaultdict", "deque", "inf", "isclose", "ListNode", "TreeNode"}


def _source(statements: Sequence[ast.stmt]) -> str:
    return "\n".join(map(ast.unparse, statements))


def _calls(node: ast.AST, name: str) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Call) and ast.unparse(node.value.func) == name


def _open_check(body: list[ast.stmt], entry_point: str | None) -> list[ast.stmt]:
    """Put the statements of `def check(candidate)` in the place of its call, so that each is a test."""
    check = next((s for s in body if isinstance(s, ast.FunctionDef) and s.name == "check" and s.args.args), None)
    if check is None:
        return body
    if not any(_calls(statement, "check") for statement in body):
        if not entry_point:
            raise BadRow("the tests define `check`, but nothing calls it; add an entry_point")
        body = body + parse_python(f"check({entry_point})", "entry_point").body
    own = [s for s in check.body if not isinstance(s, _DEFINITIONS)]
    if any(isinstance(n, ast.Return) for s in own for n in ast.walk(s)) or "nonlocal " in _source(check.body):
        return body
    opened: list[ast.stmt] = []
    for statement in body:
        if _calls(statement, "check") and len(arguments := statement.value.args) == 1:  # type: ignore[attr-defined]
            opened += [*ast.parse(f"{check.args.args[0].arg} = {ast.unparse(arguments[0])}").body, *check.body]
        elif statement is not check or len(check.args.args) > 1:
            opened.append(statement)
    return opened


def _open_main_guard(body: list[ast.stmt]) -> list[ast.stmt]:
    """The tests are the script that is being run, so what stands under `if __name__ == "__main__":` runs too."""
    opened: list[ast.stmt] = []
    for statement in body:
        if isinstance(statement, ast.If) and ast.unparse(statement.test) in _MAIN_GUARDS:
            opened += statement.body
        else:
            opened.append(statement)
    return opened


def _call_forgotten_tests(body: list[ast.stmt]) -> list[ast.stmt]:
    """No check may be passed over: a test function that nothing calls is called, or else the row is refused."""
    used = {node.id for statement in body for node in ast.walk(statement) if isinstance(node, ast.Name)}
    script = [statement for statement in body if not isinstance(statement, _DEFINITIONS)]
    asserting = {s.name for s in body if isinstance(s, _DEFINITIONS) and _tests_something(s, set())}
    is_script = any(_tests_something(statement, asserting) for statement in script)
    calls: list[ast.stmt] = []
    for statement in body:
        if isinstance(statement, ast.ClassDef):
            is_test_case = any(ast.unparse(base).endswith("TestCase") for base in statement.bases)
            if is_test_case or (statement.name.startswith("Test") and statement.name not in used):
                raise BadRow(f"the class {statement.name} {_NEEDS_A_RUNNER}")
        elif isinstance(statement, _DEFINITIONS) and statement.name.startswith("test") and statement.name not in used:
            plain = isinstance(statement, ast.FunctionDef) and not (statement.args.args or statement.decorator_list)
            if not (is_script and plain):
                raise BadRow(f"the function {statement.name} {_NEEDS_A_RUNNER}")
            calls += ast.parse(f"{statement.name}()").body
    return body + calls


def _tests_something(statement: ast.stmt, asserting: set[str]) -> bool:
    if isinstance(statement, ast.Assert):
        return not (isinstance(statement.test, ast.Constant) and statement.test.value)
    return any(
        isinstance(node, ast.Assert | ast.Raise)
        or (isinstance(node, ast.Name) and node.id in asserting)
        or (isinstance(node, ast.Attribute) and node.attr.startswith("assert"))
        for node in ast.walk(statement)
    )


def _bound(statements: Sequence[ast.stmt]) -> set[str]:
    names = set()
    for node in (node for statement in statements for node in ast.walk(statement)):
        if isinstance(node, _DEFINITIONS) or (isinstance(node, ast.ExceptHandler) and node.name):
            names.add(str(node.name))
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            names.add(node.id)
        elif isinstance(node, ast.arg):
            names.add(node.arg)
        elif isinstance(node, ast.alias):
            names.add((node.asname or node.name).partition(".")[0])
    return names


def _program_names(tests: list[ast.stmt], helpers: list[ast.stmt], references: Sequence[str]) -> list[str]:
    """Only these come from the program, so it cannot replace `set`, `abs` or `math` under the assertions."""
    nodes = [node for statement in tests for node in ast.walk(statement)]
    bound = _bound(tests)
    used = list(dict.fromkeys(node.id for node in nodes if isinstance(node, ast.Name) and node.id not in bound))
    defined: set[str] = set()
    for reference in references[:1]:
        with suppress(BadRow):
            defined = {s.name for s in parse_python(reference, "").body if isinstance(s, _DEFINITIONS)}
    called = [node.func.id for node in nodes if isinstance(node, ast.Call) and isinstance(node.func, ast.Name)]
    library = {*vars(builtins), *_LIBRARY_NAMES, *(sys.stdlib_module_names - set(called)), *_bound(helpers)}
    names = [name for name in used if name in defined or name not in library]
    return names or [name for name in called if name in used][:1]  # then the tested function shadows a builtin


@cache
def _predefined_names() -> set[str]:
    """Assertions may use these without importing them."""
    modules = [importlib.import_module(name) for name in (*STARRED.split(), "typing")]
    return {*vars(builtins), *_LIBRARY_NAMES, *(name for module in modules for name in dir(module))}


def _called_but_undefined(tests: list[ast.stmt], helpers: list[ast.stmt]) -> list[str]:
    """Functions that can only come from the program."""
    known = _predefined_names() | _bound([*tests, *helpers])
    calls = (node.func for statement in tests for node in ast.walk(statement) if isinstance(node, ast.Call))
    return [function.id for function in calls if isinstance(function, ast.Name) and function.id not in known]


def assertion_suite(
    code: str, references: Sequence[str], entry_point: str | None = None, setup: str = "", preamble: str = ""
) -> Suite:
    try:
        body = _open_main_guard(parse_python(code, "tests").body)
        body = _call_forgotten_tests(_open_check(body, entry_point))
        start = parse_python(setup, "test setup").body
        cases: list[Case] = []
        pending: list[ast.stmt] = []
        asserting: set[str] = set()
        for statement in body:
            pending.append(statement)
            if not _tests_something(statement, asserting):
                continue
            if isinstance(statement, _DEFINITIONS):
                asserting.add(statement.name)
                continue
            start += [] if cases else pending[:-1]
            cases.append(Case(_source(pending if cases else [statement])))
            pending = []
        if not cases:
            raise BadRow("no tests: the test code asserts nothing")
        tests, helpers = [*start, *body], parse_python(preamble, "prompt").body
        if entry_point and entry_point.isidentifier():
            names = list(dict.fromkeys([entry_point, *_called_but_undefined(tests, helpers)]))
        else:
            names = _program_names(tests, helpers, references)
        if not names:
            raise BadRow("the assertions never call the program")
        used = {node.value.id for s in (*start, *body) for node in ast.walk(s) if _module_attribute(node)}  # type: ignore[attr-defined]
        imports = "".join(f"import {name}\n" for name in sorted(used - {*names, *_bound([*start, *body])}))
        return Suite("assert", tuple(cases), tuple(names), setup=imports + _source(start), preamble=preamble)
    except RecursionError:
        raise BadRow("tests: nested too deeply") from None


def _module_attribute(node: ast.AST) -> bool:
    return isinstance(node, ast.Attribute) and getattr(node.value, "id", "") in sys.stdlib_module_names


def prompt_helpers(prompt: str, entry_point: str) -> str:
    """The imports and helpers of a function stub, without the stub."""
    for text in (prompt, prompt.rstrip() + "\n        pass"):
        with suppress(BadRow):
            body = parse_python(text, "prompt").body
            return _source([s for s in body if getattr(s, "name", None) not in (entry_point, "Solution")])
    return ""


def expected_of(case: Case) -> str | None:
    """The right side of a lone `assert ... == VALUE`."""
    match parse_python(case.input, "tests").body:
        case [ast.Assert(test=ast.Compare(ops=[ast.Eq() | ast.Is()], comparators=[value]))]:
            return ast.unparse(value)
    return None
