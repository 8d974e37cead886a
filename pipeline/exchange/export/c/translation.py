"""Translates the operations that torch traces from a `Graph` into C statements, for a batch of one.

A tensor becomes a C array with a tensor of offsets into it. So an operation that only rearranges values, such as a
slice, is applied to the offsets, and costs nothing in C. One that has only constant inputs is computed here.
"""

import math
import operator
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch.fx import GraphModule, Interpreter, Node

from pipeline.errors import InputError

_BYTES = {"float": 4, "double": 8, "int32_t": 4, "bool": 1}
_REARRANGING = {
    *("view", "reshape", "permute", "t", "transpose", "slice", "select", "expand", "alias", "clone"),
    *("squeeze", "unsqueeze", "detach", "split_with_sizes", "unbind"),
}
_OF_THE_SHAPE = ("full_like", "ones_like", "zeros_like")
_OPERATORS = {"add": "+", "sub": "-", "mul": "*", "div": "/", "eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">"}
_OPERATORS |= {"ge": ">=", "bitwise_or": "||", "logical_or": "||", "bitwise_and": "&&", "logical_and": "&&"}
# In a formula, {f} is the suffix of libm's functions for floats.
_FORMULAS = {name: f"{{0}} {sign} {{1}}" for name, sign in _OPERATORS.items()}
_FORMULAS |= {name: f"{name}{{f}}({{0}})" for name in ("tanh", "exp", "expm1", "log", "log1p", "sqrt", "sin", "cos")}
_FORMULAS |= {
    **dict.fromkeys(["logical_not", "bitwise_not"], "!{0}"),
    "to_copy": "{0}",
    "neg": "-{0}",
    "abs": "{0} < 0 ? -{0} : {0}",
    "round": "rint{f}({0})",
    "pow": "pow{f}({0}, {1})",
    "where": "{0} ? {1} : {2}",
    "maximum": "{0} > {1} ? {0} : {1}",
    "minimum": "{0} < {1} ? {0} : {1}",
    "relu": "{0} > 0 ? {0} : 0",
    "leaky_relu": "{0} > 0 ? {0} : {0} * {1}",
    "elu": "{0} > 0 ? {0} * {2} : {1} * {2} * expm1{f}({0} * {3})",
    "gelu": "{0} * (1 + erf{f}({0} * 0.70710678f)) / 2",
    "sigmoid": "1 / (1 + exp{f}(-{0}))",
}
_DEFAULT_ARGUMENTS: dict[str, Any] = {
    "leaky_relu": [0.01],
    "elu": [1.0, 1.0, 1.0],
    "hardtanh": [-1.0, 1.0],
    "clamp": [None, None],
}
_REDUCTIONS = {"sum": "{a} + {x}", "mean": "{a} + {x}", "amax": "{x} > {a} ? {x} : {a}", "any": "{a} || {x}"}


@dataclass(frozen=True)
class Array:
    name: str
    offsets: torch.Tensor
    dtype: torch.dtype

    @classmethod
    def whole(cls, name: str, shape: Sequence[int], dtype: torch.dtype, first: int = 0) -> "Array":
        return cls(name, first + torch.arange(math.prod(shape)).reshape(shape), dtype)


def c_type(dtype: torch.dtype) -> str:
    return {torch.float32: "float", torch.float64: "double", torch.bool: "bool"}.get(dtype, "int32_t")


def size_in_c(values: torch.Tensor) -> int:
    return values.numel() * _BYTES[c_type(values.dtype)]


def literal(value: float, kind: str = "float") -> str:
    if kind not in ("float", "double"):
        return str(int(value))
    if math.isinf(value):
        return "-INFINITY" if value < 0 else "INFINITY"
    return repr(float(value)) if kind == "double" else f"{float(f'{value:.9g}')!r}f"


class Translation(Interpreter):
    """`run` takes an `Array` for each input, and returns the outputs. The C for them is left in the attributes."""

    def __init__(self, module: GraphModule) -> None:
        super().__init__(module)
        self.extra_traceback = False
        self.constants: list[tuple[str, list[str]]] = []  # the declaration of each, and its values
        self.statements: list[str] = []
        self.constant_bytes = self.stack_bytes = 0
        self._label = "input"

    def run_node(self, node: Node) -> Any:
        self._node = node
        return super().run_node(node)

    def call_function(self, target: Any, args: Any, kwargs: Any) -> Any:
        if target is operator.getitem or not any(isinstance(each, Array) for each in _flat(args)):
            return target(*args, **kwargs)
        name, first = target.__name__.partition(".")[0].strip("_"), args[0]
        result: Any = self._node.meta.get("val")
        if name in _REARRANGING:
            offsets = target(first.offsets, *args[1:], **kwargs)
            is_one = isinstance(offsets, torch.Tensor)
            return replace(first, offsets=offsets) if is_one else [replace(first, offsets=each) for each in offsets]
        if name in _OF_THE_SHAPE:
            return target(first.offsets.to(first.dtype), *args[1:], **kwargs)
        self._label = name.replace("to_copy", "converted").replace("native_", "")
        args = [*args, *_DEFAULT_ARGUMENTS.get(name, [])[len(args) - 1 :]]
        has_options = kwargs.keys() & {"alpha", "rounding_mode", "approximate"}
        if name in _FORMULAS and not has_options:
            is_same = name == "to_copy" and c_type(first.dtype) == c_type(result.dtype)
            return replace(first, dtype=result.dtype) if is_same else self._map(_FORMULAS[name], args, result.dtype)
        if name in _REDUCTIONS:
            return replace(found := self._reduce(name, *args[:2]), offsets=found.offsets.reshape(result.shape))
        if has_options or not (method := getattr(self, f"op_{name}", None)):
            layers = [str(kind).rpartition(".")[2] for _, kind in self._node.meta.get("nn_module_stack", {}).values()]
            fault = f"C has no translation of {name}, which {layers[-1] if layers else 'the network'} uses."
            raise InputError.of("--format", f"{fault} Use --format onnx.")
        return method(*args, **kwargs)

    def _new(self, shape: Sequence[int], dtype: torch.dtype) -> Array:
        array, kind = Array.whole(f"{self._label}_{len(self.statements)}", shape, dtype), c_type(dtype)
        self.statements.append(f"{kind} {array.name}[{array.offsets.numel()}];")
        self.stack_bytes += array.offsets.numel() * _BYTES[kind]
        return array

    def _constant(self, values: torch.Tensor, role: str, kind: str | None = None) -> str:
        name, kind = f"{role}_{len(self.constants)}", kind or c_type(values.dtype)
        items = [literal(each, kind) for each in values.flatten().tolist()]
        self.constants.append((f"{kind} {name}[{len(items)}]", items))
        self.constant_bytes += len(items) * _BYTES[kind]
        return name

    def _element(self, value: Any, shape: Sequence[int], index: str = "i", dtype: torch.dtype | None = None) -> str:
        """Returns an expression for the element `index` of the value, when that is broadcast to the shape."""
        if not isinstance(value, Array):
            values = value.detach() if isinstance(value, torch.Tensor) else torch.tensor(value, dtype=dtype)
            if values.unique().numel() == 1:
                text = literal(values.flatten()[0].item(), c_type(values.dtype))
                return f"({text})" if text.startswith("-") else text
            value = Array.whole(self._constant(values, "constant"), values.shape, values.dtype)
        offsets = value.offsets.broadcast_to(shape).flatten()
        first, strides = int(offsets[0]), offsets.diff().unique().tolist() or [0]
        if len(strides) > 1:
            return f"{value.name}[{self._constant(offsets, 'offsets', 'int32_t')}[{index}]]"
        moving = {0: "", 1: index}.get(strides[0], f"{strides[0]} * ({index})")
        return f"{value.name}[{' + '.join(filter(None, [str(first or ''), moving])) or 0}]"

    def _loop(self, count: int, statement: str) -> None:
        self.statements.append(statement if count == 1 else f"for (int i = 0; i < {count}; i++) {statement}")

    def assign(self, target: Array, value: Any) -> None:
        shape = target.offsets.shape
        self._loop(shape.numel(), f"{self._element(target, shape)} = {self._element(value, shape)};")

    def copied(self, value: Array) -> Array:
        """Returns the values in an array of their own, in order and with the C type of their dtype."""
        return self._map("{0}", [value], value.dtype)

    def _map(self, formula: str, operands: Sequence[Any], dtype: torch.dtype) -> Array:
        tensors = [each for each in operands if isinstance(each, Array | torch.Tensor)]
        shape = torch.broadcast_shapes(*(_shape(each) for each in tensors))
        of_numbers = tensors[0].dtype if dtype is torch.bool else dtype
        elements = [self._element(each, shape, dtype=of_numbers) for each in operands]
        result, suffix = self._new(shape, dtype), "" if dtype is torch.float64 else "f"
        self._loop(shape.numel(), f"{self._element(result, shape)} = {formula.format(*elements, f=suffix)};")
        return result

    def _by_rows(self, array: Array, dims: Any) -> tuple[torch.Size, int, str, str]:
        """Returns the shape that a reduction leaves, its width, and a row's first element and its element j."""
        rank = array.offsets.ndim
        dims = [dims] if isinstance(dims, int) else list(dims or range(rank))
        kept = torch.Size(1 if dim in dims or dim - rank in dims else n for dim, n in enumerate(array.offsets.shape))
        rows = array.offsets.movedim(dims, list(range(-len(dims), 0))).reshape(kept.numel(), -1)
        width, first = rows.shape[1], self._element(replace(array, offsets=rows[:, 0]), [len(rows)])
        index = "j" if len(rows) == 1 else f"i * {width} + j"
        return kept, width, first, self._element(replace(array, offsets=rows), rows.shape, index)

    def _reduce(self, name: str, array: Array, dims: Any = None) -> Array:
        kept, width, first, each = self._by_rows(array, dims)
        total = self._element(result := self._new(kept, array.dtype), kept)
        loop = f"for (int j = 1; j < {width}; j++) {total} = {_REDUCTIONS[name].format(a=total, x=each)};"
        self._loop(kept.numel(), f"{{ {total} = {first}; {loop}{f' {total} /= {width};' * (name == 'mean')} }}")
        return result

    def op_argmax(self, array: Array, dim: int, keepdim: bool = False) -> Array:
        kept, width, first, each = self._by_rows(array, dim)
        result = self._new(self._node.meta["val"].shape, torch.int64)
        index = self._element(result, _shape(result))
        loop = f"for (int j = 1; j < {width}; j++) if ({each} > best) {{ best = {each}; {index} = j; }}"
        self._loop(kept.numel(), f"{{ {c_type(array.dtype)} best = {first}; {index} = 0; {loop} }}")
        return result

    def op_cat(self, parts: Sequence[Any], dim: int = 0) -> Array:
        result = self._new(self._node.meta["val"].shape, self._node.meta["val"].dtype)
        for part, offsets in zip(parts, result.offsets.split([_shape(each)[dim] for each in parts], dim), strict=True):
            if offsets.numel():
                self.assign(replace(result, offsets=offsets), part)
        return result

    def op_addmm(self, bias: Any, inputs: Array, weights: Any) -> Array:
        self._label = "linear"
        result = self.op_mm(inputs, weights)
        shape = _shape(result)
        self._loop(shape.numel(), f"{self._element(result, shape)} += {self._element(bias, shape)};")
        return result

    def op_mm(self, inputs: Array, weights: Any) -> Array:
        if isinstance(weights, Array) or len(inputs.offsets) > 1:
            raise InputError.of("--format", "C has no products of matrices beyond linear layers. Use --format onnx.")
        is_in_order = torch.equal(inputs.offsets[0], torch.arange(len(weights))) and inputs.dtype is torch.float32
        inputs, result = inputs if is_in_order else self.copied(inputs), self._new([1, weights.shape[1]], torch.float32)
        arguments = result.name, inputs.name, self._constant(weights.detach(), "weights"), *weights.shape
        self.statements.append(f"multiply({', '.join(map(str, arguments))});")
        return result

    def op_clamp(self, array: Array, low: Any, high: Any) -> Array:
        for name, bound in (("maximum", low), ("minimum", high)):
            array = array if bound is None else self._map(_FORMULAS[name], [array, bound], array.dtype)
        return array

    op_hardtanh = op_clamp

    def op_softmax(self, array: Array, dim: int, _: bool) -> Array:
        powers = self._map("exp{f}({0} - {1})", [array, self._reduce("amax", array, dim)], array.dtype)
        return self._map("{0} / {1}", [powers, self._reduce("sum", powers, dim)], array.dtype)

    def op_native_layer_norm(self, array: Array, _: Any, weight: Any, bias: Any, epsilon: float) -> list[Array]:
        centred = self._map("{0} - {1}", [array, self._reduce("mean", array, -1)], array.dtype)
        variance = self._reduce("mean", self._map("{0} * {0}", [centred], array.dtype), -1)
        deviation = self._map("sqrt{f}({0} + {1})", [variance, epsilon], array.dtype)
        operands = [centred, deviation, 1 if weight is None else weight, 0 if bias is None else bias]
        return [self._map("{0} / {1} * {2} + {3}", operands, array.dtype)]

    def op_index(self, table: torch.Tensor, indices: Sequence[Array]) -> Array:
        """Looks up one row of a constant table."""
        name, width, row = self._constant(table, "table"), table[0].numel(), self._element(indices[0], [1])
        result = self._new(self._node.meta["val"].shape, table.dtype)
        self.statements.append(f"for (int i = 0; i < {width}; i++) {result.name}[i] = {name}[{row} * {width} + i];")
        return result


def _shape(value: Any) -> torch.Size:
    return value.offsets.shape if isinstance(value, Array) else value.shape


def _flat(values: Iterable[Any]) -> Iterable[Any]:
    return (own for each in values for own in (each if isinstance(each, list | tuple) else [each]))


def identifiers(names: Sequence[str]) -> list[str]:
    """Returns the names in capitals, as C allows them. Two that would then be alike get their numbers."""
    plain = [re.sub(r"\W", "_", name, flags=re.ASCII).upper() for name in names]
    return [name if plain.count(name) == 1 else f"{name}_{index}" for index, name in enumerate(plain)]
