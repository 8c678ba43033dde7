"""Messages between processes, and the plain data that may cross them."""

import json
import os
from collections import deque
from collections.abc import Callable, ItemsView, KeysView, Mapping, ValuesView
from decimal import Decimal
from fractions import Fraction
from typing import Any

HEADER = 8


def frame(message: Any) -> bytes:
    body = json.dumps(message).encode()
    return len(body).to_bytes(HEADER, "big") + body


def send(descriptor: int, message: Any) -> None:
    rest = memoryview(frame(message))
    while rest:
        rest = rest[os.write(descriptor, rest) :]


def receive(descriptor: int) -> Any:
    """The next message from a trusted peer."""
    return json.loads(_exactly(descriptor, int.from_bytes(_exactly(descriptor, HEADER), "big")))


def _exactly(descriptor: int, size: int) -> bytearray:
    data = bytearray()
    while len(data) < size:
        chunk = os.read(descriptor, min(size - len(data), 1 << 20))
        if not chunk:
            raise EOFError
        data += chunk
    return data


def _short_integer(text: str) -> int:
    if len(text) > 20:  # parsing decimal digits is quadratic; honest peers send long integers in hex
        raise ValueError("integer too long")
    return int(text)


parse_untrusted = json.JSONDecoder(parse_int=_short_integer).decode

_CONTAINERS: dict[str, Any] = {"tuple": tuple, "set": set, "frozenset": frozenset, "deque": deque}
_BUILDERS: dict[str, Callable[[Any], Any]] = {
    **_CONTAINERS,
    "int": lambda text: int(text, 16),
    "dict": dict,
    "bytes": bytes.fromhex,
    "complex": lambda parts: complex(*parts),
    "range": lambda parts: range(*parts),
    "decimal": Decimal,
    "fraction": lambda parts: Fraction(*map(int, parts)),
}


def pack(value: Any, other: Callable[[Any], Any]) -> Any:
    """`value` as JSON data. A subclass crosses as its base type, and `other` describes what is not plain data."""
    if value is None or isinstance(value, str | bool | float):
        return value
    if isinstance(value, int):
        return value if int.bit_length(value) < 63 else {"int": hex(value)}
    if isinstance(value, list | KeysView | ValuesView | ItemsView):
        return [pack(item, other) for item in value]
    if isinstance(value, Mapping):
        return {"dict": [[pack(key, other), pack(item, other)] for key, item in value.items()]}
    for tag, container in _CONTAINERS.items():
        if isinstance(value, container):
            return {tag: [pack(item, other) for item in value]}
    if isinstance(value, bytes | bytearray):
        return {"bytes": value.hex()}
    if isinstance(value, complex):
        return {"complex": [value.real, value.imag]}
    if isinstance(value, range):
        return {"range": pack([value.start, value.stop, value.step], other)}
    if isinstance(value, Decimal):
        return {"decimal": str(value)}
    if isinstance(value, Fraction):
        return {"fraction": pack([value.numerator, value.denominator], other)}
    if type(value).__module__ == "numpy" and hasattr(value, "tolist"):
        return pack(value.tolist(), other)
    return {"opaque": other(value)}


def unpack(data: Any, other: Callable[[Any], Any]) -> Any:
    if isinstance(data, list):
        return [unpack(item, other) if isinstance(item, list | dict) else item for item in data]
    if isinstance(data, dict):
        ((tag, content),) = data.items()
        return other(content) if tag == "opaque" else _BUILDERS[tag](unpack(content, other))
    return data
