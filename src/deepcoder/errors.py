"""Failures that are shown as one line, without a traceback."""


class DeepcoderError(Exception):
    """Something the user can mend. The message names the cause and the remedy."""


class BadRow(DeepcoderError):
    """A row that is not a problem. The rest of its file is still usable."""


class SandboxError(DeepcoderError):
    """The sandbox failed. Never the program's fault, so never a reward of 0."""


def first_line(error: BaseException) -> str:
    """A library's error, short enough to quote inside one of ours."""
    return (str(error).strip().splitlines() or [type(error).__name__])[0][:300]
