"""PyTorch's operators as nodes of a graph. Any operator that is not here is left to PyTorch."""

import inspect
import math
from collections.abc import Callable, Sequence
from functools import cache, partial, reduce
from typing import Any

import torch
from torch import Tensor

from statewise.compiler import formulas
from statewise.compiler.calls import Call, UnsupportedError, real
from statewise.compiler.convolutions import convolution, convolution_backward
from statewise.compiler.graph import Memory, Value, View, broadcast_shapes, row_major

ARITHMETIC_TYPES = (torch.float32, torch.float64, torch.int64, torch.int32)
MASKS = ("condition", "mask")

# Arguments that change an operator's meaning, and the values that the formulas assume.
ASSUMED = {"rounding_mode": None, "decimals": None, "approximate": "none", "is_result": False}


def lower(name: str, call: Call) -> Any:
    """A Value for each tensor that the operator returns. Raises UnsupportedError."""
    if name in RULES:
        return RULES[name](call)
    if name not in formulas.FORMULAS:
        raise UnsupportedError
    return _elementwise(name, call)


@cache
def _parameters(formula: str) -> list[str]:
    parameters = inspect.signature(formulas.FORMULAS[formula]).parameters.values()
    return [x.name for x in parameters if x.kind != x.KEYWORD_ONLY]


def _elementwise(name: str, call: Call) -> Value:
    if any(call.arguments.get(key, assumed) != assumed for key, assumed in ASSUMED.items()):
        raise UnsupportedError
    keys = _parameters(name)
    dtype = _promoted(call, [key for key in keys if key in ("self", "other")], name)
    if name in formulas.FOR_REALS and not dtype.is_floating_point:
        raise UnsupportedError
    first, *others = (
        call.number(key, torch.bool if key in MASKS else _arithmetic(dtype)) for key in keys
    )
    if name in formulas.DISCONTINUOUS:
        _keep_reals([getattr(call, key) for key in keys if key != "grad_output"])
    return first.apply(name, *others, dtype=torch.bool if name in formulas.COMPARISONS else None)


def _promoted(call: Call, keys: Sequence[str], name: str) -> torch.dtype:
    """The type that PyTorch computes in. A comparison or an in-place result may have another."""
    operands = [call.arguments[key] for key in keys]
    common = call.result.dtype
    if len(operands) == 2 and any(isinstance(x, Tensor) for x in operands):
        common = torch.result_type(*operands)
    elif operands and isinstance(operands[0], Tensor):
        common = operands[0].dtype
    if name in formulas.COMPARISONS:
        return common
    return torch.promote_types(common, call.result.dtype)


def _arithmetic(dtype: torch.dtype) -> torch.dtype:
    if dtype == torch.bool:
        return torch.int32
    if dtype not in ARITHMETIC_TYPES:
        raise UnsupportedError
    return dtype


def _keep_reals(values: Sequence[Any]) -> None:
    """Store these, so that the check can give the next step exactly PyTorch's numbers."""
    for value in values:
        if isinstance(value, Value) and value.dtype.is_floating_point:
            value.node.kept = True


def _convert(source: str, call: Call) -> Value:
    if not call.result.is_floating_point():
        _keep_reals([getattr(call, source)])
    return call.number(source)


def _fill(number: float, call: Call) -> Value:
    return call.graph.constant(number, call.result.dtype)


def _arange(call: Call) -> Value:
    start, step = call.start or 0, 1 if call.step is None else call.step
    is_real = call.result.is_floating_point()
    if not is_real and not all(isinstance(x, int) for x in (start, step)):
        raise UnsupportedError
    return (
        call.graph.range(len(call.result)).to(torch.float64 if is_real else torch.int64) * step
        + start
    )


def _clamp(call: Call) -> Value:
    value = call.number("self", _arithmetic(call.result.dtype))
    for bound, formula in (("min", "maximum"), ("max", "minimum")):
        if call.arguments[bound] is not None:
            value = value.apply(formula, call.number(bound, value.dtype))
    return value


def _divide(call: Call) -> Value:
    if call.rounding_mode != "floor":
        return _elementwise("div", call)
    del call.arguments["rounding_mode"]
    return _elementwise("floor_divide", call)


def _power(call: Call) -> Value:
    """PyTorch multiplies for small constant exponents, and so rounds as this does."""
    exponent, x = call.exponent, call.number("self", _arithmetic(call.result.dtype))
    if isinstance(exponent, Value) or exponent not in (1, 2, 3, 0.5, -0.5, -1, -2):
        return _elementwise("pow", call)
    if abs(exponent) == 0.5:
        return x.apply("sqrt" if exponent > 0 else "rsqrt")
    product = reduce(Value.__mul__, [x] * int(abs(exponent)))
    return product if exponent > 0 else real(product).apply("reciprocal")


def _bitwise_not(call: Call) -> Value:
    if call.result.dtype == torch.bool:
        return _elementwise("logical_not", call)
    return call.number("self", _arithmetic(call.result.dtype)).apply("bitwise_xor", -1)


def _fold(fold: str, call: Call) -> Value:
    if call.result.dtype == torch.bool:
        _keep_reals([call.self])
    numbers = call.number("self").to(_arithmetic(call.result.dtype))
    return numbers.reduce(fold, call.axes())


def _place_of(fold: str, call: Call) -> Value:
    """The first place of the extreme, where a NaN is more extreme than any number."""
    x, axes = call.number("self", _arithmetic(call.self.dtype)), call.axes()
    if len(axes) != 1:
        raise UnsupportedError
    _keep_reals([call.self])
    size = x.shape[axes[0]]
    places = call.graph.range(size).arranged(x.shape, [0 if i in axes else None for i in x.axes])
    extreme = x.apply("eq", x.reduce(fold, axes), dtype=torch.bool)
    found = extreme.apply("bitwise_or", x.apply("isnan", dtype=torch.bool))
    return places.apply("where", size, found).reduce("minimum", axes)


def _extreme(fold: str, call: Call) -> Any:
    if "other" in call.arguments:
        raise UnsupportedError
    return (
        (_fold(fold, call), _place_of(fold, call)) if "dim" in call.arguments else _fold(fold, call)
    )


def _variance(call: Call) -> Value:
    """In float64, as in PyTorch, so that no square overflows."""
    x, axes = real(call.self).to(torch.float64), call.axes()
    correction = 1 if call.correction is None else call.correction
    if "unbiased" in call.arguments:
        raise UnsupportedError
    deviation = x - x.mean(axes)
    count = math.prod(x.shape[axis] for axis in axes)
    return (deviation * deviation).sum(axes) / max(count - correction, 0)


def _norm(call: Call) -> Value:
    x = real(call.number("self"))
    if call.ord == 1:
        return x.apply("abs").sum(call.axes())
    if call.ord != 2:
        raise UnsupportedError
    return (x * x).sum(call.axes()).apply("sqrt")


def _scan(term: Value, decay: Value, axis: int, backward: bool) -> Value:
    operands = [term, decay.expand(term.shape)]
    return term.graph.add("scan", term.shape, term.dtype, operands, (axis, backward))


def _cumsum(call: Call) -> Value:
    if not call.axes():
        raise UnsupportedError
    x = call.number("self", _arithmetic(call.result.dtype))
    return _scan(x, call.graph.constant(1, x.dtype), call.axes()[0], backward=False)


def _reverse_scan(call: Call) -> Value:
    term = real(call.number("term")).expand(tuple(call.result.shape))
    return _scan(term, call.number("decay"), len(term.shape) - 1, backward=True)


def _floats_from_bytes(call: Call) -> Value:
    """Kernels run only on processors that store the lowest byte first."""
    values, shape = call.values, tuple(call.result.shape)
    every_fourth = tuple((*row[:-1], 4 * row[-1]) for row in values.index)
    bits = call.graph.constant(0, torch.int32)
    for place in (3, 2, 1, 0):
        starts = values.narrow(len(shape) - 1, place, 1).index
        index = tuple((start[0], *row[1:]) for start, row in zip(starts, every_fourth, strict=True))
        bits = bits * 256 + Value(call.graph, values.node, shape, index).to(torch.int32)
    return bits.apply("as_float", dtype=torch.float32)


def _log_softmax(call: Call) -> Value:
    x, axes = real(call.self), call.axes()
    shifted = x - x.reduce("maximum", axes)
    return shifted - shifted.apply("exp").sum(axes).apply("log")


def _softmax(call: Call) -> Value:
    x, axes = real(call.self), call.axes()
    weights = (x - x.reduce("maximum", axes)).apply("exp")
    return weights / weights.sum(axes)


def _softmax_backward(logarithmic: bool, call: Call) -> Value:
    gradient, output = real(call.grad_output), call.output
    axes = gradient.axes[call.dim :][:1]
    if logarithmic:
        return gradient - output.apply("exp") * gradient.sum(axes)
    return output * (gradient - (gradient * output).sum(axes))


def _layer_norm(call: Call) -> tuple[Value, Value, Value]:
    x = real(call.input)
    axes = x.axes[-len(call.normalized_shape) :]
    mean = x.mean(axes)
    # The deviation is written twice, and differently, so that neither is stored.
    deviation = x - mean
    scale = ((deviation * deviation).mean(axes) + call.eps).apply("rsqrt")
    result = x.apply("sub", mean, 1) * scale
    if call.weight is not None:
        result = result * call.number("weight")
    return (result if call.bias is None else result + call.number("bias")), mean, scale


def _layer_norm_backward(call: Call) -> tuple[Value, Value, Value]:
    gradient, scale, kept = real(call.grad_out), call.rstd, len(call.normalized_shape)
    samples, features = gradient.axes[:-kept], gradient.axes[-kept:]
    normalised = (call.input - call.mean) * scale
    weighted = gradient if call.weight is None else gradient * call.weight
    along = normalised * (weighted * normalised).mean(features)
    d_input = (weighted - weighted.mean(features) - along) * scale
    return d_input, (gradient * normalised).sum(samples), gradient.sum(samples)


def _product(left: Value, right: Value) -> Value:
    """[..., m, k] @ [..., k, n], as a sum over the last axis of [..., m, n, k]."""
    if not left.dtype.is_floating_point:
        raise UnsupportedError
    left.node.kept = right.node.kept = True
    *batch, rows, inner = left.axes
    shape = (*left.shape[:-1], right.shape[-1], left.shape[-1])
    terms = left.arranged(shape, [*batch, rows, None, inner]) * right.arranged(
        shape, [*batch, None, inner, rows]
    )
    return terms.sum([len(shape) - 1]).arranged(shape[:-1], left.axes)


def _addmm(call: Call) -> Value:
    if call.alpha != 1 or call.beta != 1:
        raise UnsupportedError
    return _product(call.mat1, call.mat2) + call.self


def _take(
    source: Value, shape: Sequence[int], axes: Any, indices: dict[int, Value], wrap: bool
) -> Value:
    """The result's axis i is source's axes[i]. `indices` pick along each of the other axes.

    If `wrap`, a negative index counts from the end.
    """
    if source.node.op in ("constant", "range"):
        source = source.apply("copy")
    source.node.kept = True
    sizes = [source.shape[axis] for axis in indices]
    operands = [source.arranged([*shape, *sizes], [*axes, *indices])]
    operands += [index.to(torch.int64) for index in indices.values()]
    return source.graph.add("take", tuple(shape), source.dtype, operands, wrap)


def _index(call: Call) -> Value:
    source, shape = call.self, tuple(call.result.shape)
    given = {axis: index for axis, index in enumerate(call.indices) if index is not None}
    picked = broadcast_shapes([index.shape for index in given.values()])
    others = [axis for axis in source.axes if axis not in given]
    # As in NumPy, the picked axes go first unless the indices stand side by side.
    first = min(given) if max(given) - min(given) + 1 == len(given) else 0
    after = len(shape) - first - len(picked)
    places = [*[None] * first, *range(len(picked)), *[None] * after]
    indices = {axis: x.expand(picked).arranged(shape, places) for axis, x in given.items()}
    axes = [*others[:first], *[None] * len(picked), *others[first:]]
    return _take(source, shape, axes, indices, wrap=True)


def _select_along(call: Call, index: Callable[[int, tuple[int, ...]], Value]) -> Value:
    source, shape = call.self, tuple(call.result.shape)
    if not source.shape:
        raise UnsupportedError
    (axis,) = call.axes()
    axes = [None if other == axis else other for other in source.axes]
    return _take(source, shape, axes, {axis: index(axis, shape)}, wrap=False)


def _index_select(call: Call) -> Value:
    def index(axis: int, shape: tuple[int, ...]) -> Value:
        places = [0 if other == axis else None for other in range(len(shape))]
        return call.index.reshape([shape[axis]]).arranged(shape, places)

    return _select_along(call, index)


def _scatter_add(call: Call) -> Value:
    """The gradient of a gather of one element from each row."""
    target, index, axes = call.self, call.index, call.axes()
    row = tuple(1 if axis in axes else size for axis, size in enumerate(target.shape))
    if not axes or index.shape != row or call.src.shape != row:
        raise UnsupportedError
    places = call.graph.range(target.shape[axes[0]])
    places = places.arranged(target.shape, [0 if axis in axes else None for axis in target.axes])
    return (real(target) + call.src).apply(
        "where", target, places.apply("eq", index, dtype=torch.bool)
    )


def _scratch(call: Call) -> View:
    shape, result = tuple(call.result.shape), call.result
    return View(Memory("scratch", None, result.dtype, result.numel()), shape, row_major(shape))


def _part(view: View, axis: int, start: int, size: int, step: int = 1) -> View:
    shape, strides = list(view.shape), list(view.strides)
    shape[axis], strides[axis] = size, step * strides[axis]
    return View(view.memory, tuple(shape), tuple(strides), start * view.strides[axis])


def _join(stacked: bool, call: Call) -> Value:
    whole, axis, start = _scratch(call), call.dim % call.result.ndim, 0
    parts = [call.read(tensor) for tensor in call.arguments["tensors"] if tensor.numel()]
    for part in parts:
        place = _part(whole, axis, start, 1 if stacked else part.shape[axis])
        if len(parts) == 1:
            return part
        call.graph.write(place, part.reshape(place.shape))
        start += place.shape[axis]
    return call.graph.read(whole)


def _slice_backward(call: Call) -> Value:
    whole, axis = _scratch(call), call.dim % call.result.ndim
    places = range(whole.shape[axis])
    if "index" in call.arguments:
        places = range(places[call.index], places[call.index] + 1)
    else:
        places = places[call.start : call.end : call.step]
    if len(places) == whole.shape[axis]:
        return call.grad_output
    place = _part(whole, axis, places.start, len(places), places.step)
    call.graph.write(whole, _fill(0, call))
    call.graph.write(place, call.grad_output.reshape(place.shape))
    return call.graph.read(whole)


def _pad(call: Call) -> Value:
    """A negative amount crops."""
    whole, source, offset = _scratch(call), call.self, 0
    for axis, before, after in zip(source.axes[::-1], call.pad[::2], call.pad[1::2], strict=False):
        size = source.shape[axis] + min(before, 0) + min(after, 0)
        if size <= 0:
            raise UnsupportedError
        source = source.narrow(axis, max(-before, 0), size)
        offset += max(before, 0) * whole.strides[axis]
    if source.shape == whole.shape:
        return source
    call.graph.write(whole, call.number("value"))
    call.graph.write(whole._replace(shape=source.shape, offset=offset), source)
    return call.graph.read(whole)


def _flip(call: Call) -> Value:
    x = call.self
    return reduce(Value.flip, [x.axes[axis] for axis in call.dims if x.shape], x)


RULES: dict[str, Callable[[Call], Any]] = {
    **dict.fromkeys(("clone", "_to_copy"), partial(_convert, "self")),
    **dict.fromkeys(("zeros", "zeros_like", "new_zeros", "zero"), partial(_fill, 0)),
    **dict.fromkeys(("empty", "empty_like", "new_empty", "empty_strided"), partial(_fill, 0)),
    **dict.fromkeys(("ones", "ones_like", "new_ones"), partial(_fill, 1)),
    **dict.fromkeys(("full", "full_like", "new_full"), partial(_convert, "fill_value")),
    "copy": partial(_convert, "src"),
    "fill": partial(_convert, "value"),
    "scalar_tensor": partial(_convert, "s"),
    "arange": _arange,
    "clamp": _clamp,
    "div": _divide,
    "pow": _power,
    "bitwise_not": _bitwise_not,
    "sum": partial(_fold, "plus"),
    **dict.fromkeys(("amax", "any"), partial(_fold, "maximum")),
    **dict.fromkeys(("amin", "all"), partial(_fold, "minimum")),
    "max": partial(_extreme, "maximum"),
    "min": partial(_extreme, "minimum"),
    "argmax": partial(_place_of, "maximum"),
    "argmin": partial(_place_of, "minimum"),
    "mean": lambda call: real(call.number("self")).mean(call.axes()),
    "var": _variance,
    "std": lambda call: _variance(call).apply("sqrt"),
    "linalg_vector_norm": _norm,
    "cumsum": _cumsum,
    "reverse_scan": _reverse_scan,
    "floats_from_bytes": _floats_from_bytes,
    "_softmax": _softmax,
    "_log_softmax": _log_softmax,
    "_softmax_backward_data": partial(_softmax_backward, False),
    "_log_softmax_backward_data": partial(_softmax_backward, True),
    "native_layer_norm": _layer_norm,
    "native_layer_norm_backward": _layer_norm_backward,
    **dict.fromkeys(("mm", "bmm"), lambda call: _product(call.self, call.mat2)),
    "addmm": _addmm,
    "convolution": convolution,
    "convolution_backward": convolution_backward,
    "mv": lambda call: _product(call.self, call.vec.reshape([*call.vec.shape, 1])),
    "dot": lambda call: (real(call.self) * call.tensor).sum([0]),
    "index": _index,
    "index_select": _index_select,
    "gather": lambda call: _select_along(call, lambda _, shape: call.index.reshape(shape)),
    "scatter_add": _scatter_add,
    "cat": partial(_join, False),
    "stack": partial(_join, True),
    **dict.fromkeys(("slice_backward", "select_backward"), _slice_backward),
    "constant_pad_nd": _pad,
    "flip": _flip,
}
