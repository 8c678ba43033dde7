"""Finds the program in a reply."""

import re
import textwrap

_OPENING = re.compile(r"(?P<before>[^`~]*+)(?P<ticks>`{3,}+|~{3,}+(?=\w))[ \t]*+(?P<tag>[^`\s]*+)[^`]*")
_PYTHON = re.compile(r"(?:python|py|pypy)(?:3(?:\.\d+)?)?(?::.*)?", re.IGNORECASE)


def answer_text(reply: str, reasoning_opened: bool = False) -> str | None:
    """What follows the reasoning, or None if the reasoning never ends."""
    end, fences, position = 0, 0, 0
    for mark in re.finditer(r"```+|</think>", reply):
        before, position = reply[position : mark.start()].rpartition("\n")[2], mark.end()
        if mark[0] != "</think>":
            fences += 1
        elif not (fences % 2 and (before.count('"') % 2 or before.count("'") % 2) and before[-1] in "\"'"):
            end, fences = mark.end(), 0  # unless it is a string in a program
    closed, answer = end > 0, reply[end:]
    opens = re.search(r"^[ \t]*<think>", answer, re.MULTILINE) or "<think>" in answer.partition("```")[0]
    return None if opens or (reasoning_opened and not closed) else answer


def extract_program(reply: str, reasoning_opened: bool = False) -> str | None:
    """The last finished block tagged as Python, else the last untagged one."""
    tagged = untagged = None
    opening: re.Match[str] | None = None
    lines: list[str] = []
    for line in re.split(r"\r\n|\r|\n", answer_text(reply, reasoning_opened) or ""):
        if opening is None:
            opening, lines = _OPENING.fullmatch(line), []
            if opening and opening["before"].strip() and opening["tag"] and not opening["tag"].isalnum():
                opening = None  # backticks in the middle of prose
            continue
        ticks, stripped = opening["ticks"], line.strip()
        if stripped.startswith(ticks) and _PYTHON.fullmatch(stripped.lstrip("`")):
            opening, lines = _OPENING.fullmatch(line), []  # the block before was never closed
        elif stripped.startswith(ticks) or (stripped.endswith(ticks) and "#" not in line and ticks not in line[:-4]):
            last = [] if stripped.startswith(ticks) else [line.rstrip().rstrip("`")]
            code = "\n".join([*lines, *last]) + "\n"
            if code.lstrip("\n")[:1] in (" ", "\t"):
                code = textwrap.dedent(code)
            if code.strip() and _PYTHON.fullmatch(opening["tag"]):
                tagged = code
            elif code.strip() and not opening["tag"]:
                untagged = code
            opening = None
        else:
            lines.append(line)
    return tagged or untagged


def fenced(code: str) -> str:
    """A reply that holds exactly this program."""
    ticks = "`" * max(3, 1 + max(map(len, re.findall("`+", code)), default=0))
    return f"{ticks}python\n{code.strip(chr(10))}\n{ticks}"
