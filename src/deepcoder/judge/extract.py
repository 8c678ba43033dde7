"""Finds the program in a reply: first the answer after any reasoning, then its code blocks."""

import re
import textwrap
from collections.abc import Iterator, Sequence

from deepcoder.judge.blocks import assemble, parse
from deepcoder.judge.diffs import is_a_diff
from deepcoder.judge.edits import is_an_edit
from deepcoder.judge.languages import LANGUAGES, language_named
from deepcoder.records import Kind, Suite

_OPENING = re.compile(r"(?P<before>[^`~]*+)(?P<ticks>`{3,}+|~{3,}+(?=\w))[ \t]*+(?P<tag>[^`\s]*+)[^`]*")
_PYTHON = re.compile(r"(?:python|py|pypy)(?:3(?:\.\d+)?)?(?::.*)?", re.IGNORECASE)
_END_TOKENS = re.compile(r"(?<=```)(?:<[|\uff5c][^<>\s]{1,40}[|\uff5c]>|</s>|<end_of_turn>|<eos>)++")
_QUOTED_TAG = re.compile(r"""(?<!`)([`"'])<think>_*+(?:[^`\n]{0,20}</think>)?\1|(?<!`)`_*+</think>`(?!`)""")
# Other models' marks for reasoning: Mistral's, Seed's, and the channels of gpt-oss.
_OTHER_OPENINGS = re.compile(r"\[THINK\]|<seed:think>|<thinking>|<\|channel\|>analysis<\|message\|>")
_OTHER_CLOSINGS = re.compile(r"\[/THINK\]|</seed:think>|</thinking>|<\|channel\|>final<\|message\|>")
_PATCH_TAGS = re.compile(r"<patch>\s*+((?:(?!<patch>).)*?)</patch>", re.DOTALL)
_STARTS_OR_READS = re.compile(r"\bmain\s*\(|stdin|readFileSync")
_FENCES_IN_A_STRING = 8  # at most this many are passed over in one block


def answer_text(reply: str, reasoning_opened: bool = False) -> str | None:
    """What follows the reasoning, or None if the reasoning never ends."""
    # Each replacement keeps the length, so that a place in `unquoted` is the same place in the reply.
    unquoted = _OTHER_OPENINGS.sub(lambda mark: "<think>".ljust(len(mark[0]), "_"), reply)
    unquoted = _OTHER_CLOSINGS.sub(lambda mark: "</think>".rjust(len(mark[0]), "_"), unquoted)
    unquoted = _QUOTED_TAG.sub(lambda quoted: " " * len(quoted[0]), unquoted)
    end, fences, position = 0, 0, 0
    for mark in re.finditer(r"```+|</think>", unquoted):
        before, position = unquoted[position : mark.start()].rpartition("\n")[2].rstrip("_"), mark.end()
        if mark[0] != "</think>":
            fences += 1
        elif not (fences % 2 and (before.count('"') % 2 or before.count("'") % 2) and before[-1] in "\"'"):
            end, fences = mark.end(), 0  # unless it is a string in a program
    closed, rest = end > 0, unquoted[end:]
    opens = re.search(r"^[ \t]*<think>", rest, re.MULTILINE) or "<think>" in rest.partition("```")[0]
    return None if opens or (reasoning_opened and not closed) else reply[end:]


def extract_program(reply: str, reasoning_opened: bool = False, suite: Suite | None = None) -> str | None:
    """The program in the finished blocks tagged as Python, else in the untagged ones.

    The suite, where it is known, tells how the program will be run and what it must define. For its kind of
    problem, the "program" may be in another language, a change to a repository, or a prediction.
    """
    answer = answer_text(reply, reasoning_opened) or ""
    found = list(_blocks(re.split(r"\r\n|\r|\n", _END_TOKENS.sub("", answer))))
    if suite and suite.kind == "patch":
        return _change(found, answer)
    if suite and suite.kind == "prediction":
        return _prediction(found, answer)
    if suite and suite.kind in LANGUAGES:
        return _in_another_language(found, suite.kind)
    if suite and suite.damaged and found and is_an_edit(found[-1][1]):
        return "@@\n".join(dict.fromkeys(code for _, code in found if is_an_edit(code)))
    tagged = [code for tag, code in found if _PYTHON.fullmatch(tag)]
    untagged = [code for tag, code in found if not tag]
    program = None
    if blocks := tagged or untagged:
        is_script = suite is None or suite.kind == "stdin"
        program = assemble(blocks, is_script, required=suite.names if suite else ())
    return _with_stub(suite, program, answer) if suite and suite.stub else program


def _in_another_language(blocks: list[tuple[str, str]], kind: Kind) -> str | None:
    """The last block that is a whole program. Models often tag C++ as C, and the other way round."""
    tagged = [code for tag, code in blocks if language_named(tag) == kind]
    others = [code for tag, code in blocks if not tag or {language_named(tag), kind} == {"c", "cpp"}]
    candidates = tagged or others
    whole = [code for code in candidates if _STARTS_OR_READS.search(code)]
    return (whole or candidates)[-1] if candidates else None


def _change(blocks: list[tuple[str, str]], answer: str) -> str | None:
    """All the diffs or, without any, the longest block, which is then a whole file."""
    if tagged := [text for text in _PATCH_TAGS.findall(answer) if is_a_diff(text) and "```" not in text[:8]]:
        return "".join(dict.fromkeys(tagged))
    if "<<<<<<< SEARCH" in answer:  # a file's name may stand outside the block
        return answer
    for candidates in (_blocks_of_a_diff(answer), (code for _, code in blocks)):
        if found := list(filter(is_a_diff, candidates)):
            return "".join(dict.fromkeys(found))
    if is_a_diff(answer) and not re.search("^```", answer, re.MULTILINE):
        return answer
    return max((code for _, code in reversed(blocks)), key=len, default=None)


def _blocks_of_a_diff(answer: str) -> Iterator[str]:
    """Only a fence at the very start of a line counts, as a hunk's own fences follow a sign or a space."""
    inside: list[str] | None = None
    for line in answer.split("\n"):
        if line.startswith("```"):
            if inside is not None:
                yield "".join(inside)
            inside = [] if inside is None else None
        elif inside is not None:
            inside.append(line + "\n")


def _prediction(blocks: list[tuple[str, str]], answer: str) -> str | None:
    """CRUXEval's tags, else the last block, else the last line."""
    before, closed, _ = answer.rpartition("[/ANSWER]")
    if closed and "```" not in (tagged := before.rpartition("[ANSWER]")[2]):
        return tagged.strip()
    return blocks[-1][1] if blocks else answer.strip().rpartition("\n")[2].strip("` ") or None


def _blocks(lines: Sequence[str]) -> Iterator[tuple[str, str]]:
    """The tag and the code of each finished block that holds anything."""
    position = 0
    while position < len(lines):
        opening = _OPENING.fullmatch(lines[position])
        position += 1
        if not opening or (opening["before"].strip() and opening["tag"] and not opening["tag"].isalnum()):
            continue  # prose, perhaps with backticks in it
        tag, ticks = opening["tag"], opening["ticks"]
        if not tag and position < len(lines) and _PYTHON.fullmatch(lines[position].strip()):
            tag, position = lines[position].strip(), position + 1
        end = _closing_fence(lines, position, ticks)
        if end is None:
            return
        if _opens_python(lines[end], ticks):  # this block was never closed
            position = end
            continue
        code = _code(lines[position : end + 1], ticks)
        if code.strip():
            yield tag, code
        position = end + 1


def _opens_python(line: str, ticks: str) -> bool:
    return line.strip().startswith(ticks) and bool(_PYTHON.fullmatch(line.strip().lstrip("`")))


def _has_fence(line: str, ticks: str) -> bool:
    stripped = line.strip()
    return stripped.startswith(ticks) or (stripped.endswith(ticks) and "#" not in line and ticks not in line[:-4])


def _closing_fence(lines: Sequence[str], start: int, ticks: str) -> int | None:
    """The line of the first fence, unless that is inside a string and a later one makes the code whole."""
    fences = (number for number in range(start, len(lines)) if _has_fence(lines[number], ticks))
    first = next(fences, None)
    if first is None:
        return None
    code = _code(lines[start : first + 1], ticks)
    if (code.count('"""') % 2 or code.count("'''") % 2) and not parse(code):
        for _, later in zip(range(_FENCES_IN_A_STRING), fences, strict=False):
            if parse(_code(lines[start : later + 1], ticks)):
                return later
    return first


def _code(lines: Sequence[str], ticks: str) -> str:
    """The last line holds the closing fence, perhaps after some code."""
    last = [] if lines[-1].strip().startswith(ticks) else [lines[-1].rstrip().rstrip("`")]
    code = "\n".join([*lines[:-1], *last]) + "\n"
    return textwrap.dedent(code) if code.lstrip("\n")[:1] in (" ", "\t") else code


def _with_stub(suite: Suite, program: str | None, answer: str) -> str | None:
    """A reply that gives only the body of the prompt's function gets that function's first lines."""
    if program is None:
        completed = suite.stub + answer
        is_body = answer.lstrip("\r\n")[:1] in (" ", "\t") and "return" in answer
        return completed if is_body and parse(completed) else None
    if re.search(rf"^(?:async )?def {re.escape(suite.names[0])}\b|^{re.escape(suite.names[0])} ?=", program, re.M):
        return program
    last_line = suite.stub.rstrip().rpartition("\n")[2]
    indent = last_line.removesuffix(last_line.lstrip()) or "    "
    return suite.stub + textwrap.indent(program, indent) if "return" in program else program


def fenced(code: str, kind: Kind | None = None) -> str:
    """A reply that holds exactly this program."""
    ticks = "`" * max(3, 1 + max(map(len, re.findall("`+", code)), default=0))
    tag = LANGUAGES[kind].tags[0] if kind in LANGUAGES else "python"
    if kind == "patch":
        tag = "diff" if is_a_diff(code) else ""
    elif kind == "function" and is_an_edit(code):
        tag = "diff"
    return f"{ticks}{tag}\n{code.strip(chr(10))}\n{ticks}"
