"""The class that a replaced layer takes on, and the operator by which torch.compile calls it."""

import itertools
from weakref import WeakValueDictionary

import torch
from torch import nn
from torch.nn.functional import linear

from gemmbench.torch_apply.dispatch import Dispatcher

_DISPATCHERS: WeakValueDictionary[int, Dispatcher] = WeakValueDictionary()
_KEYS = itertools.count()


@torch.library.custom_op("gemmbench::linear", mutates_args=())
def _linear(x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None, key: int) -> torch.Tensor:
    dispatcher = _DISPATCHERS[key]
    return (dispatcher if dispatcher.takes(x) else linear)(x, weight, bias)


@_linear.register_fake
def _(x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None, key: int) -> torch.Tensor:
    return x.new_empty(*x.shape[:-1], weight.shape[0])


class Link:
    """From layers to their dispatcher. A copy of the model shares it, and keeps it alive."""

    def __init__(self, dispatcher: Dispatcher, weight: torch.Tensor) -> None:
        self.dispatcher, self.key = dispatcher, next(_KEYS)
        self.bound_to = weight.dtype, weight.device, weight.shape
        _DISPATCHERS[self.key] = dispatcher

    def __deepcopy__(self, memo: object) -> "Link":
        return self

    def __reduce__(self) -> str:
        raise TypeError("a model with gemmbench's kernels cannot be pickled: save its state_dict, or undo")


class AppliedLinear(nn.Linear):
    """It has the layer's own parameters and hooks, so its state_dict is unchanged."""

    link: Link

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        if torch.compiler.is_compiling():
            if self._takes(input):
                return _linear(input, self.weight, self.bias, self.link.key)
        elif self.link.dispatcher.takes(input) and self._takes(input):  # the cheap test first
            return self.link.dispatcher(input, self.weight, self.bias)
        return linear(input, self.weight, self.bias)

    def _takes(self, x: torch.Tensor) -> bool:
        """torch keeps what needs gradients or a cast, a layer that has moved, and calls that are errors."""
        weight, kind = self.weight, x.device.type
        if torch.is_grad_enabled() and any(t is not None and t.requires_grad for t in (x, weight, self.bias)):
            return False
        if (weight.dtype, weight.device, weight.shape) != self.link.bound_to or x.is_nested:
            return False
        if (x.dtype, x.device, x.shape[-1:]) != (weight.dtype, weight.device, weight.shape[1:]):
            return False
        return not torch.is_autocast_enabled(kind) or torch.get_autocast_dtype(kind) == x.dtype
