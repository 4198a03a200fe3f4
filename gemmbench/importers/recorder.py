"""The products that a torch module runs, forward and backward, each under the name of its layer."""

import contextlib
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import torch
from torch.nn import functional
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torch.utils.flop_counter import flop_registry
from torch.utils.weak import WeakIdKeyDictionary

from gemmbench.core.errors import one_line
from gemmbench.importers.calls import Call, LeftOut
from gemmbench.importers.ops import ATEN_OPS, aten_call

_ATTENTION = (functional.scaled_dot_product_attention, functional.multi_head_attention_forward)
_MAY_MULTIPLY = re.compile(r"mm|mv|dot|linear|rnn|lstm|gru|attention|conv(?!ert)|cdist")


class Scope(NamedTuple):
    label: str
    attention: bool = False


class Product(NamedTuple):
    call: Call
    is_backward: bool
    of_a_layer: bool
    """Whether the forward product is by weights, and not by another activation."""


def tensors_in(value: Any) -> list[torch.Tensor]:
    return [leaf for leaf in tree_leaves(value) if isinstance(leaf, torch.Tensor)]


def _labels(module: torch.nn.Module) -> dict[torch.nn.Module, str]:
    """Each submodule's path, with a star for its place in a stack of like blocks, so that those add up."""
    labels = {module: ""}
    for parent in module.modules():
        kinds = Counter(map(type, parent.children()))
        for name, child in parent.named_children():
            is_block = name.isdecimal() and kinds[type(child)] > 1 and any(True for _ in child.children())
            labels.setdefault(child, f"{labels[parent]}.{'*' if is_block else name}".lstrip("."))
    return {child: one_line(label or type(module).__name__, 180) for child, label in labels.items()}


class Recorder(TorchDispatchMode):
    def __init__(self, module: torch.nn.Module, weights: list[torch.Tensor]) -> None:
        super().__init__()
        self.products = Counter[Product]()
        self.left_out = Counter[str]()
        """FLOPs, by what they were spent on."""
        self.uncounted = Counter[str]()
        """Calls of the ops that may multiply, and whose FLOPs torch does not know."""
        self.is_recurrent = any(isinstance(part, torch.nn.RNNBase) for part in module.modules())
        self._labels, self._scopes = _labels(module), list[Scope]()
        self._node_scope = Scope(self._labels[module])
        self._weights = WeakIdKeyDictionary({weight: True for weight in weights})  # and their views and casts
        self._layers: set[tuple[str, bool]] = set()

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            for module, label in self._labels.items():
                before = partial(lambda label, _, *inputs: self.enter(Scope(label), inputs), label)
                stack.enter_context(module.register_forward_pre_hook(before, with_kwargs=True))
                after = module.register_forward_hook(lambda *call: self.leave(call[-1]), always_call=True)
                stack.enter_context(after)
            with _AttentionScopes(self), self:
                yield

    @property
    def scope(self) -> Scope:
        """No module is running in the backward pass, unless it is recomputed."""
        return self._scopes[-1] if self._scopes else self._node_scope

    def enter(self, scope: Scope, inputs: Any) -> None:
        self._claim(inputs)
        self._scopes.append(scope)

    def leave(self, outputs: Any) -> None:
        self._claim(outputs)
        del self._scopes[-1:]

    def _claim(self, values: Any) -> None:
        """The autograd nodes behind `values` that have no scope yet were made in this one."""
        nodes: list[Any] = [tensor.grad_fn for tensor in tensors_in(values)]
        while nodes:
            if (node := nodes.pop()) is not None and Scope not in node.metadata:
                node.metadata[Scope] = self.scope
                node.register_prehook(partial(self._start_node, self.scope))
                nodes += [source for source, _ in node.next_functions]

    def _start_node(self, scope: Scope, gradients: Any) -> None:
        self._node_scope = scope

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, op = kwargs or {}, func.overloadpacket.__name__
        if func.overloadpacket not in flop_registry:
            with self:  # in inference mode, linear and matmul arrive whole
                if (parts := func.decompose(*args, **kwargs)) is not NotImplemented:
                    return parts
        result, inputs = func(*args, **kwargs), tensors_in((args, kwargs))
        if inputs and all(tensor in self._weights for tensor in inputs):
            self._weights.update({tensor: True for tensor in tensors_in(result)})
        try:
            if func.namespace == "aten" and op in ATEN_OPS:
                self._product(op, _arguments(func, args, kwargs))
            elif func.overloadpacket in flop_registry:
                raise LeftOut("convolutions" if "conv" in op else "attention" if "attention" in op else op)
            elif func.namespace not in ("aten", "prim", "prims", "profiler") or _MAY_MULTIPLY.search(op):
                self.uncounted[f"{func.namespace}::{op}"] += 1
        except LeftOut as what:
            if formula := flop_registry.get(func.overloadpacket):
                self.left_out[str(what)] += formula(*args, **kwargs, out_val=result)
            else:
                self.uncounted[str(what)] += 1
        return result

    def _product(self, op: str, arguments: list[Any]) -> None:
        (label, in_attention), is_backward = self.scope, not self._scopes
        a, b = arguments[ATEN_OPS[op] :][:2]
        by_weights = a in self._weights or b in self._weights
        if in_attention and a.dim() == 3 and not by_weights:
            raise LeftOut("attention")
        call = aten_call(op, *map(list, zip(*map(_described, arguments), strict=True)))
        problem, layer = call.problem, (label, a.dim() == 3)
        if problem.batch > 1 and b.stride(0) == 0:
            call = call._replace(problem=replace(problem, m=problem.m * problem.batch, batch=1))
            call = call.noting("a batch that shares one B is measured as one product")
        if by_weights:
            self._layers.add(layer)
        of_a_layer = by_weights or (is_backward and layer in self._layers)
        if is_backward:
            label += "_wgrad" if of_a_layer and not by_weights else "_dgrad"
        self.products[Product(call._replace(label=label), is_backward, of_a_layer)] += 1


def _arguments(func: Any, args: Any, kwargs: Mapping[str, Any]) -> list[Any]:
    later = func._schema.arguments[len(args) :]
    return [*args, *(kwargs.get(argument.name, argument.default_value) for argument in later)]


def _described(value: Any) -> tuple[Any, Any, str, str]:
    """Its shape, strides, element type and scalar value, as a profiler's trace has them."""
    if isinstance(value, torch.Tensor):
        return [*value.shape], [*value.stride()], str(value.dtype), ""
    return [[*tensor.shape] for tensor in tensors_in(value)], [], "", "" if value is None else str(value)


class _AttentionScopes(TorchFunctionMode):
    """On the meta device, attention falls apart into batched products that no GPU would run."""

    def __init__(self, recorder: Recorder) -> None:
        super().__init__()
        self._recorder = recorder

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func not in _ATTENTION:
            return func(*args, **kwargs or {})
        self._recorder.enter(self._recorder.scope._replace(attention=True), (args, kwargs))
        result = None
        try:
            return (result := func(*args, **kwargs or {}))
        finally:
            self._recorder.leave(result)
