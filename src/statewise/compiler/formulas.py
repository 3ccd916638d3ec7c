"""What each elementwise operator does to numbers.

A formula has its PyTorch operator's name, and takes that operator's arguments by their names, all
in one type. `operators.py` sees to broadcasting and type promotion.
"""

import math
from collections.abc import Callable
from functools import partial

import torch

from statewise.compiler.elementary import (
    cos,
    erf,
    exp,
    expm1,
    from_c_library,
    log,
    log1p,
    sin,
    tanh,
)
from statewise.compiler.vectors import Vector, where

# What a kernel returns where PyTorch would raise.
BAD_INDEX, ZERO_DIVISION = -1, -2

Formula = Callable[..., Vector]


def maximum(self: Vector, other: Vector) -> Vector:
    return where((self < other) | other.unequal(other), other, self)


def minimum(self: Vector, other: Vector) -> Vector:
    return where((self > other) | other.unequal(other), other, self)


def sign(self: Vector) -> Vector:
    return (self > 0).to(self.dtype) - (self < 0).to(self.dtype)


def fmod(self: Vector, other: Vector) -> Vector:
    if self.dtype.is_floating_point:
        return from_c_library("fmod", self, other)
    self.code.fail_if(other.equal(0), ZERO_DIVISION)
    return self.binary("", "srem", where(other.equal(-1), 1, other))  # -1 can overflow.


def _wraps(rest: Vector, divisor: Vector) -> Vector:
    """Whether rounding a quotient down differs from rounding it toward 0."""
    return rest.unequal(0) & ((rest < 0) ^ (divisor < 0))


def remainder(self: Vector, other: Vector) -> Vector:
    rest = fmod(self, other)
    return where(_wraps(rest, other), rest + other, rest)


def floor_divide(self: Vector, other: Vector) -> Vector:
    rest = fmod(self, other)
    wraps = _wraps(rest, other).to(self.dtype)
    if not self.dtype.is_floating_point:
        negating = other.equal(-1)
        return where(negating, -self, self / where(negating, 1, other)) - wraps
    quotient = (self - rest) / other - wraps
    floor = quotient.intrinsic("floor")
    floor = where(quotient - floor > 0.5, floor + 1, floor)
    floor = where(quotient.equal(0), floor.intrinsic("copysign", self / other), floor)
    return where(other.equal(0), self / other, floor)


def lerp(self: Vector, end: Vector, weight: Vector) -> Vector:
    """From the nearer end, so that both ends are exact."""
    near = abs(weight) < 0.5
    return where(near, weight, weight - 1).fma(end - self, where(near, self, end))


def sigmoid(self: Vector) -> Vector:
    return 1 / (1 + exp(-self))


def softplus(self: Vector, beta: Vector, threshold: Vector) -> Vector:
    return where(self * beta > threshold, self, log1p(exp(self * beta)) / beta)


def softplus_backward(grad_output: Vector, self: Vector, beta: Vector, threshold: Vector) -> Vector:
    grown = exp(self * beta)
    return where(self * beta > threshold, grad_output, grad_output * grown / (grown + 1))


def elu(self: Vector, alpha: Vector, scale: Vector, input_scale: Vector) -> Vector:
    return where(self > 0, self * scale, expm1(self * input_scale) * (alpha * scale))


def elu_backward(
    grad_output: Vector, alpha: Vector, scale: Vector, input_scale: Vector, self_or_result: Vector
) -> Vector:
    below = grad_output * input_scale * (alpha * scale) * exp(self_or_result * input_scale)
    return where(self_or_result <= 0, below, grad_output * scale)


def _normal_cdf(x: Vector) -> Vector:
    return 0.5 * (1 + erf(x * math.sqrt(0.5)))


def gelu_backward(grad_output: Vector, self: Vector) -> Vector:
    density = exp(-0.5 * self * self) * (1 / math.sqrt(math.tau))
    return grad_output * (_normal_cdf(self) + self * density)


def silu_backward(grad_output: Vector, self: Vector) -> Vector:
    gate = sigmoid(self)
    return grad_output * gate * (1 + self * (1 - gate))


def _c_unary(name: str, self: Vector) -> Vector:
    return from_c_library(name, self)


COMPARISONS: dict[str, Formula] = {
    "lt": lambda self, other: self < other,
    "le": lambda self, other: self <= other,
    "gt": lambda self, other: self > other,
    "ge": lambda self, other: self >= other,
    "eq": lambda self, other: self.equal(other),
    "ne": lambda self, other: self.unequal(other),
    "isnan": lambda self: self.unequal(self),
    "logical_not": lambda self: self.equal(0),
    "logical_and": lambda self, other: self.unequal(0) & other.unequal(0),
    "logical_or": lambda self, other: self.unequal(0) | other.unequal(0),
    "logical_xor": lambda self, other: self.unequal(0) ^ other.unequal(0),
}

FOR_INTEGERS: dict[str, Formula] = {
    "bitwise_and": lambda self, other: self & other,
    "bitwise_or": lambda self, other: self | other,
    "bitwise_xor": lambda self, other: self ^ other,
    "as_float": lambda self: self.bits(torch.float32),
}

FOR_ANY_NUMBER: dict[str, Formula] = {
    **{f.__name__: f for f in (maximum, minimum, sign, fmod, remainder, floor_divide)},
    "copy": lambda src: src,
    "plus": lambda self, other: self + other,
    "minus": lambda self, other: self - other,
    "add": lambda self, other, alpha: self + alpha * other,
    "sub": lambda self, other, alpha: self - alpha * other,
    "rsub": lambda self, other, alpha: other - alpha * self,
    "mul": lambda self, other: self * other,
    "neg": lambda self: -self,
    "abs": lambda self: abs(self),
    "sgn": sign,
    "relu": lambda self: where(self < 0, 0, self),
    "clamp_min": lambda self, min: maximum(self, min),
    "clamp_max": lambda self, max: minimum(self, max),
    "where": lambda self, other, condition: where(condition, self, other),
    "masked_fill": lambda self, value, mask: where(mask, value, self),
}

FOR_REALS: dict[str, Formula] = {
    **{f.__name__: f for f in (lerp, sigmoid, softplus, elu)},
    **{f.__name__: f for f in (softplus_backward, elu_backward, gelu_backward, silu_backward)},
    **{
        f.__name__: lambda self, *, f=f: f(self)
        for f in (exp, expm1, log, log1p, tanh, erf, sin, cos)
    },
    **{
        name: partial(_c_unary, name)
        for name in ("tan", "asin", "acos", "atan", "sinh", "cosh", "log2", "log10")
    },
    **{
        name: lambda self, *, name=name: self.intrinsic(name)
        for name in ("sqrt", "floor", "ceil", "trunc")
    },
    "round": lambda self: self.intrinsic("roundeven"),
    "div": lambda self, other: self / other,
    "reciprocal": lambda self: 1 / self,
    "rsqrt": lambda self: 1 / self.intrinsic("sqrt"),
    "pow": lambda self, exponent: from_c_library("pow", self, exponent),
    "atan2": lambda self, other: from_c_library("atan2", self, other),
    "hypot": lambda self, other: from_c_library("hypot", self, other),
    "addcmul": lambda self, tensor1, tensor2, value: self + value * tensor1 * tensor2,
    "addcdiv": lambda self, tensor1, tensor2, value: self + value * tensor1 / tensor2,
    "gelu": lambda self: self * _normal_cdf(self),
    "silu": lambda self: self / (1 + exp(-self)),
    "leaky_relu": lambda self, negative_slope: where(self > 0, self, self * negative_slope),
    "leaky_relu_backward": lambda grad_output, self, negative_slope: where(
        self > 0, grad_output, grad_output * negative_slope
    ),
    "threshold_backward": lambda grad_output, self, threshold: where(
        self <= threshold, 0, grad_output
    ),
    "sigmoid_backward": lambda grad_output, output: grad_output * (1 - output) * output,
    "tanh_backward": lambda grad_output, output: grad_output * (-output).fma(output, 1),
}

FORMULAS = COMPARISONS | FOR_INTEGERS | FOR_ANY_NUMBER | FOR_REALS

# A rounding error in an operand of one of these can change its result by any amount.
DISCONTINUOUS = {
    *COMPARISONS,
    *("sign", "sgn", "floor", "ceil", "trunc", "round", "fmod", "remainder", "floor_divide"),
    *("atan2", "tan", "threshold_backward", "leaky_relu_backward", "elu_backward"),
}


def identity(fold: str, dtype: torch.dtype) -> float:
    """The number from which a reduction by this formula starts."""
    if fold == "plus":
        return 0
    if dtype.is_floating_point:
        return -math.inf if fold == "maximum" else math.inf
    return torch.iinfo(dtype).min if fold == "maximum" else torch.iinfo(dtype).max
