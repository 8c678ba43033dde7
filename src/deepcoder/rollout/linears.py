"""Linear layers for generating on a CPU, where batches are narrow and oneDNN's blocked weight layout pays."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch

_TYPICAL_ROWS = 32
MAX_BYTES = 4 << 30  # the layout is a second copy of the weights


def _product(weight: torch.Tensor, bias: torch.Tensor | None, inputs: torch.Tensor) -> torch.Tensor:
    result: torch.Tensor = torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")
    return result


class PackedLinears:
    """A snapshot: make a new one after the weights change."""

    def __init__(self, model: Any) -> None:
        layers = [layer for layer in model.modules() if type(layer) is torch.nn.Linear and "forward" not in vars(layer)]
        plain = model.device.type == "cpu" and model.dtype == torch.float32 and torch.backends.mkldnn.is_available()
        worthwhile = plain and sum(layer.weight.nbytes for layer in layers) <= MAX_BYTES
        self._forwards = {
            layer: partial(_product, torch.ops.mkldnn._reorder_linear_weight(layer.weight, _TYPICAL_ROWS), layer.bias)
            for layer in (layers if worthwhile else ())
        }

    @contextmanager
    def installed(self) -> Iterator[None]:
        for layer, forward in self._forwards.items():
            vars(layer)["forward"] = forward
        try:
            yield
        finally:
            for layer in self._forwards:
                del vars(layer)["forward"]
