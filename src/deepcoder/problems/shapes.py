"""Recognizes a row's shape from its columns, and turns it into a draft of a problem."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from deepcoder.errors import BadRow
from deepcoder.judge.extract import extract_program
from deepcoder.problems import statements
from deepcoder.problems.assertions import assertion_suite, prompt_helpers
from deepcoder.problems.files import allow_long_integers
from deepcoder.problems.sources import split_named
from deepcoder.problems.suites import as_list, readings
from deepcoder.problems.values import packed, structured
from deepcoder.records import Split, Suite

Columns = dict[str, Any]
MAX_STATEMENT = 1 << 20
_STATEMENTS = ("problem", "question", "question_content", "description", "statement", "text", "prompt")
_TESTS = ("tests", "input_output", "test_list", "test", "public_test_cases", "official_tests", "public_tests")
_PYTHON_3 = (3, "PYTHON3")


@dataclass(frozen=True)
class Draft:
    """A problem before the audit."""

    statement: str
    readings: tuple[Suite, ...]  # empty: a trace without tests
    solutions: tuple[str, ...] = ()
    traces: tuple[str, ...] = ()
    hint: str = ""  # follows the statement in the prompt, and says how the program is called
    id: str = ""
    label: str = ""
    split: Split | None = None
    unjudgeable: tuple[str, str] | None = None  # a reason, and what shows it

    @property
    def prompt(self) -> str:
        return f"{self.statement}\n\n{self.hint}".strip()


def _name(column: Any) -> str:
    return re.sub(r"[\s-]+", "_", str(column).strip().lower())


def columns_of(data: Any, mapping: Mapping[str, str] | None = None) -> Columns:
    """The row under standard names, without its empty cells. `mapping` goes from our names to the file's."""
    if not isinstance(data, Mapping):
        raise BadRow(f"a row must be an object with named columns, not {type(data).__name__}")
    row = {_name(column): value for column, value in data.items()}
    if len(row) < len(data):
        raise BadRow("two columns have the same name but for letter case or spaces")
    row |= {_name(ours): row.get(_name(theirs)) for ours, theirs in (mapping or {}).items()}
    return {column: value for column, value in row.items() if value is not None}


def _first(row: Columns, *names: str) -> Any:
    return next((row[name] for name in names if row.get(name) not in (None, "")), None)


def _text(row: Columns, *names: str) -> str:
    value = _first(row, *names)
    if value is not None and not isinstance(value, str):
        raise BadRow(f"{next(name for name in names if row.get(name) is value)} must be text")
    return _clean(value or "")


def _clean(text: str) -> str:
    return text.replace("\r\n", "\n").encode(errors="replace").decode()


def _texts(value: Any, column: str) -> list[str]:
    if isinstance(value, str) and re.match(r"""\s*\[\s*["'\]]""", value):
        value = structured(value, column)
    values = [value] if isinstance(value, str) else value or []
    if not isinstance(values, list) or not all(isinstance(item, str) for item in values):
        raise BadRow(f"{column} must be text or a list of texts")
    return [_clean(item) for item in values if item.strip()]


def row_id(row: Columns) -> Any:
    return _first(row, "id", "task_id", "problem_id", "question_id")


def to_draft(row: Columns, label_column: str | None = None) -> Draft:
    allow_long_integers()
    statement, traces = _statement_and_traces(row)
    solutions = _solutions(row)
    if not any(name in row for name in (*_TESTS, "private_test_cases")) and not traces:
        raise BadRow(f"no tests: found the columns {', '.join(row)!s:.120}; add `tests`, or map a column to it")
    if "test_list" in row:
        draft = _assertion_list(row, statement, solutions)
    elif "test" in row and "tests" not in row:
        draft = _function_stub(row, statement, solutions)
    else:
        draft = _input_output(row, statement, solutions, tests_optional=bool(traces))
    split = _first(row, "split")
    if split is not None and not split_named(str(split)):
        raise BadRow(f"split is {split!r:.40}; it must be train, validation or test")
    identifier = row_id(row)
    return replace(
        draft,
        traces=tuple(traces),
        id="" if identifier is None else _clean(str(identifier).strip()),
        label=_label(row, label_column),
        split=split_named(str(split)) if split else draft.split,
    )


def _statement_and_traces(row: Columns) -> tuple[str, list[str]]:
    chats = [row["prompt"]] if isinstance(row.get("prompt"), list) else []
    chats += [structured(row.get("messages"), "messages") or []]
    chats += [row["completion"]] if isinstance(row.get("completion"), list) else []
    if not all(isinstance(chat, list) and all(isinstance(message, dict) for message in chat) for chat in chats):
        raise BadRow("messages must be a list of {role, content}")
    messages = [message for chat in chats for message in chat]
    asked = next((_text(message, "content") for message in messages if message.get("role") == "user"), "")
    plain = {name: value for name, value in row.items() if not (name == "prompt" and isinstance(value, list))}
    statement = _text(plain, *_STATEMENTS) or asked
    if len(statement) > MAX_STATEMENT:
        raise BadRow(f"the statement is longer than {MAX_STATEMENT:,} characters")
    traces = []
    if messages and messages[-1].get("role") == "assistant":
        reasoning = _text(messages[-1], "reasoning_content", "reasoning")
        traces.append((f"<think>\n{reasoning}\n</think>\n\n" if reasoning else "") + _text(messages[-1], "content"))
    if isinstance(reply := row.get("completion"), str) and ("```" in reply or "</think>" in reply):
        traces.append(_clean(reply))
    return statements.without_boilerplate(statement), traces


def _solutions(row: Columns) -> list[str]:
    value = _first(row, "solutions", "solution", "code")
    if isinstance(value, str) and re.match(r"""\s*\{\s*["'](language|solution)""", value):
        value = structured(value, "solutions")
    if isinstance(value, dict):  # CodeContests, as columns
        value = [
            {"language": a, "solution": b}
            for a, b in zip(value.get("language") or [], value.get("solution") or [], strict=False)
        ]
    if isinstance(value, list) and value and all(isinstance(item, dict) for item in value):
        value = [item.get("solution") for item in value if item.get("language") in _PYTHON_3]
    found = _texts(value, "solutions")
    if isinstance(bare := row.get("completion"), str) and "```" not in bare and "</think>" not in bare:
        found += _texts(bare, "completion")
    return [(extract_program(code) or code) if code.lstrip().startswith("```") else code for code in found]


def _label(row: Columns, column: str | None) -> str:
    if column:
        return _clean(str(row.get(_name(column), "")).strip())
    rating = str(_first(row, "rating", "cf_rating") or "").removesuffix(".0")
    if rating.isdecimal() and "distribution" not in row:
        return f"{int(rating) // 400 * 400}-{int(rating) // 400 * 400 + 399}"
    label = _clean(str(_first(row, "distribution", "difficulty") or "").strip().lower())
    return "" if label.startswith("unknown") else label


def _with_example(statement: str, suite: Suite, solutions: list[str]) -> Draft:
    """The assertions alone say how the function is named and called, so the prompt shows the first."""
    example = "\n".join(filter(None, (suite.setup, suite.cases[0].input)))
    hint = f"Your code must pass tests such as:\n{example}"
    return Draft(statement, (replace(suite, public=suite.cases[:1]),), tuple(solutions), hint=hint)


def _assertion_list(row: Columns, statement: str, solutions: list[str]) -> Draft:
    """MBPP, and MBPP+, whose further tests are a script in `test`."""
    further = _texts(row.get("test"), "test")
    tests = [*_texts(row["test_list"], "test_list"), *further]
    setup = "\n".join([*_texts(row.get("test_imports"), "test_imports"), _text(row, "test_setup_code")])
    suite = assertion_suite("\n".join(test.strip() for test in tests), solutions, setup=setup)
    number = str(row.get("task_id", ""))
    split: Split | None = None
    if number.isdecimal() and 1 <= int(number) <= 974:
        split = "test" if 11 <= int(number) <= 510 else "validation" if 511 <= int(number) <= 600 else "train"
        split = "test" if further else split  # MBPP+ is a benchmark
    return replace(_with_example(statement, suite, solutions), split=split)


def _function_stub(row: Columns, statement: str, solutions: list[str]) -> Draft:
    """HumanEval: the prompt is the start of the program."""
    entry_point, stub = _text(row, "entry_point").strip() or None, _text(row, "prompt")
    if body := _text(row, "canonical_solution"):
        solutions = [stub + body, *solutions]
    preamble = prompt_helpers(stub, entry_point or "")
    suite = assertion_suite(_text(row, "test"), solutions, entry_point, preamble=preamble)
    if statement != statements.without_boilerplate(stub) or f"def {entry_point}" not in stub:
        return _assertions_draft(row, statement, suite, solutions)
    shown = f"Write this function in full.\n\n```python\n{stub.strip()}\n```"
    return Draft(shown, (replace(suite, stub=stub.rstrip() + "\n"),), tuple(solutions), split="test")


def _assertions_draft(row: Columns, statement: str, suite: Suite, solutions: list[str]) -> Draft:
    if not _text(row, "starter_code") and not all(
        re.search(rf"(def|class) {name}\b", statement) for name in suite.names
    ):
        return _with_example(statement, suite, solutions)
    public = statements.printed_examples(suite, statement)
    return Draft(statement, (replace(suite, public=public),), tuple(solutions), hint=_starter_hint(row, statement))


def _starter_hint(row: Columns, statement: str) -> str:
    code = _text(row, "starter_code").strip()
    return f"Use this starter code:\n```python\n{code}\n```" if code and code not in statement else ""


def _tests_and_examples(row: Columns) -> tuple[Any, int]:
    """All tests, and how many at their start the source calls public."""
    public = (
        as_list(structured(_first(row, "public_test_cases", "public_tests", "examples"), "public tests"))
        if _has_examples(row)
        else []
    )
    hidden = _first(row, "tests", "input_output")
    if isinstance(hidden, str) and re.match(r"\s*(assert|def|import|from)\s", hidden):
        return [hidden], 0
    hidden = structured(hidden, "tests")
    if hidden and (not public or (isinstance(hidden, list) and isinstance(hidden[0], str))):
        return hidden, 0
    rest = as_list(hidden) + as_list(packed(row.get("private_test_cases"), "private_test_cases"))
    for column in ("official_tests", "private_tests", "generated_tests"):
        value = row.get(column)
        rest += [] if isinstance(value, int) else as_list(structured(value, column))  # open-r1 only counts these
    named = {"fn_name": rest[0]["fn_name"]} if rest and "fn_name" in rest[0] else {}
    return [named | test for test in public] + [test for test in rest if test not in public], len(public)


def _has_examples(row: Columns) -> bool:
    return any(name in row for name in ("public_test_cases", "public_tests", "official_tests"))


def _input_output(row: Columns, statement: str, solutions: list[str], tests_optional: bool) -> Draft:
    """DeepCoder, TACO, APPS, LiveCodeBench, CodeContests, open-r1/codeforces, LeetCode and a user's own rows."""
    tests, public_count = _tests_and_examples(row)
    if "input_format" in row or "output_format" in row:
        statement = _with_sections(row, statement)
    if not tests and tests_optional:
        return Draft(statement, ())
    metadata = structured(row.get("metadata"), "metadata") if str(row.get("metadata")).lstrip()[:1] == "{" else None
    function = _text(row, "function", "fn_name", "func_name").strip() or (metadata or {}).get("func_name")
    entry_point = _text(row, "entry_point").strip() or None
    suites = readings(tests, function or entry_point, solutions, _text(row, "starter_code"), entry_point)
    if suites[0].kind == "assert":
        return _assertions_draft(row, statement, suites[0], solutions)
    suites = [_as_the_statement_allows(suite, statement) for suite in suites]
    hint, unjudgeable = _starter_hint(row, statement), None
    if suites[0].kind == "stdin":
        checker = _text(row, "checker", "generated_checker").strip()
        suites = [replace(suites[0], checker=checker, ignore_case=statements.allows_any_case(statement))]
        if not hint and not re.search(r"standard input|stdin", statement, re.IGNORECASE):
            hint = "Read from standard input and print to standard output."
        if words := _text(row, "interaction_format")[:80] or statements.interactive(statement):
            unjudgeable = ("interactive", words)
        elif row.get("input_mode") == "file" or row.get("input_file") or row.get("output_file"):
            unjudgeable = ("file_io", "the program must read or write named files")
    elif not hint and not re.search(rf"\b{suites[0].names[0]}\(", statement):
        count = len(json.loads(suites[0].cases[0].input))
        hint = f"Write a function named `{suites[0].names[0]}` that takes {count} argument{'s' * (count != 1)}."
    shown = [replace(s, public=s.cases[:public_count] or statements.printed_examples(s, statement)) for s in suites]
    return Draft(statement, tuple(shown), tuple(solutions), hint=hint, unjudgeable=unjudgeable)


def _as_the_statement_allows(suite: Suite, statement: str) -> Suite:
    if 0 < (tolerance := statements.tolerance(statement)) < 0.1:
        suite = replace(suite, decimals=True, tolerance=tolerance)
    return replace(suite, any_order=suite.kind == "call" and statements.allows_any_order(statement))


def _with_sections(row: Columns, statement: str) -> str:
    examples = as_list(structured(row.get("examples"), "examples"))
    sections = {
        "Input": _text(row, "input_format"),
        "Output": _text(row, "output_format"),
        "Examples": _clean("\n\n".join(f"Input\n{test['input']}\nOutput\n{test['output']}" for test in examples)),
        "Note": _text(row, "note"),
    }
    return "\n\n".join([statement, *(f"{title}\n\n{text}" for title, text in sections.items() if text)])
