"""Perceptrons in Numba over BLAS, one member at a time. The derivatives are written by hand."""

from typing import Any

import numpy as np
from numba import njit

from statewise.backends.blas import outer_sum
from statewise.backends.scalars import ONE, ZERO, pick

f32 = np.float32
Floats = np.ndarray[Any, np.dtype[np.float32]]
Ints = np.ndarray[Any, np.dtype[np.int64]]

CHUNK = 128  # Samples that `predict` takes through all layers at once, to stay in cache.
_OPTIONS: dict[str, Any] = {"cache": True, "error_model": "numpy", "fastmath": {"contract"}}

# A minimax fit of tanh(x) / x as a ratio of quartics in x^2, within 3e-8 of it for |x| <= 9.
_P1, _P2, _P3, _P4 = map(f32, [0.133839804, 0.00349899624, 2.06612655e-05, 1.34198263e-08])
_Q1, _Q2, _Q3, _Q4 = map(f32, [0.467173019, 0.025890207, 0.000329103865, 7.80473109e-07])


@njit(inline="always", **_OPTIONS)
def _tanh(x: Any) -> Any:
    """Unlike the C library's, this one vectorises."""
    x = pick(x > f32(9), f32(9), pick(x < f32(-9), f32(-9), x))
    z = x * x
    above = ONE + z * (_P1 + z * (_P2 + z * (_P3 + z * _P4)))
    below = ONE + z * (_Q1 + z * (_Q2 + z * (_Q3 + z * _Q4)))
    return x * above / below


@njit(inline="always", **_OPTIONS)
def _layer(flat: Floats, start: int, inputs: int, outputs: int) -> tuple[Floats, Floats]:
    bias = start + inputs * outputs
    return flat[start:bias].reshape(inputs, outputs), flat[bias : bias + outputs]


@njit(inline="always", **_OPTIONS)
def _rows_at_once(samples: int, width: int, small: int) -> int:
    """Equal chunks whose products are small, unless a wide layer would make them too short."""
    most = small // width**2
    return samples if most < 96 else -(-samples // -(-samples // most))


@njit(**_OPTIONS)
def _forward_rows(
    flat: Floats,
    start: int,
    sizes: Ints,
    tanh: bool,
    x: Floats,
    hidden: Floats,
    first: int,
    out: Floats,
) -> None:
    samples, depth = len(x), len(sizes) - 2
    for layer in range(depth + 1):
        matrix, bias = _layer(flat, start, sizes[layer], sizes[layer + 1])
        start += matrix.size + bias.size
        y = out if layer == depth else hidden[layer][first : first + samples]
        np.dot(x, matrix, y)
        if layer == depth:
            for i in range(samples):
                for j in range(len(bias)):
                    y[i, j] += bias[j]
        elif tanh:
            for i in range(samples):
                for j in range(len(bias)):
                    y[i, j] = _tanh(y[i, j] + bias[j])
        else:
            for i in range(samples):
                for j in range(len(bias)):
                    total = y[i, j] + bias[j]
                    y[i, j] = pick(total < ZERO, ZERO, total)
        x = y


@njit("(f4[:, ::1], i8, i8[::1], b1, f4[:, :, ::1], f4[:, :, ::1])", **_OPTIONS)
def predict(
    parameters: Floats, start: int, sizes: Ints, tanh: bool, x: Floats, scratch: Floats
) -> Floats:
    out = np.empty((x.shape[0], x.shape[1], sizes[-1]), f32)
    for m in range(len(x)):
        for first in range(0, x.shape[1], CHUNK):
            rows = slice(first, first + CHUNK)
            _forward_rows(parameters[m], start, sizes, tanh, x[m][rows], scratch, 0, out[m][rows])
    return out


@njit("(f4[:, ::1], i8, i8[::1], b1, f4[:, :, ::1], f4[:, :, :, ::1], i8)", **_OPTIONS)
def forward(
    parameters: Floats, start: int, sizes: Ints, tanh: bool, x: Floats, hidden: Floats, small: int
) -> Floats:
    """`hidden` [members, layers, at least samples, width] receives the activations."""
    out = np.empty((x.shape[0], x.shape[1], sizes[-1]), f32)
    step = _rows_at_once(x.shape[1], sizes[1], small)
    for m in range(len(x)):
        for first in range(0, x.shape[1], step):
            inputs, outputs = x[m][first : first + step], out[m][first : first + step]
            _forward_rows(parameters[m], start, sizes, tanh, inputs, hidden[m], first, outputs)
    return out


@njit(inline="always", **_OPTIONS)
def _add_rows(rows: Floats, out: Floats) -> None:
    """Four at a time, since storing each partial sum would take longer than adding it."""
    out[:] = 0
    whole = len(rows) // 4 * 4
    for i in range(0, whole, 4):
        a, b, c, d = rows[i], rows[i + 1], rows[i + 2], rows[i + 3]
        for j in range(len(out)):
            out[j] = out[j] + a[j] + b[j] + c[j] + d[j]
    for i in range(whole, len(rows)):
        for j in range(len(out)):
            out[j] += rows[i, j]


@njit(
    "(f4[:, ::1], i8, i8[::1], b1, f4[:, :, ::1], f4[:, :, :, ::1], f4[:, :, ::1], "
    "f4[:, :, ::1], f4[:, ::1], b1, i8)",
    **_OPTIONS,
)
def backward(
    parameters: Floats,
    end: int,
    sizes: Ints,
    tanh: bool,
    x: Floats,
    hidden: Floats,
    d_out: Floats,
    scratch: Floats,
    gradients: Floats,
    to_inputs: bool,
    small: int,
) -> Floats:
    """Fill `gradients`, or if `to_inputs` return the gradient of `x` instead."""
    members, samples, features = x.shape
    d_x = np.empty((members if to_inputs else 0, samples, features), f32)
    for m in range(members):
        delta, start = d_out[m], end
        for layer in range(len(sizes) - 2, -1, -1):
            inputs, outputs = sizes[layer], sizes[layer + 1]
            start -= (inputs + 1) * outputs
            below = hidden[m, layer - 1][:samples] if layer else x[m]
            if not to_inputs:
                d_matrix, d_bias = _layer(gradients[m], start, inputs, outputs)
                if d_matrix.size * samples > small > 0:
                    outer_sum(below, delta, d_matrix, small)
                else:
                    np.dot(below.T, delta, d_matrix)
                _add_rows(delta, d_bias)
                if not layer:
                    break
            d_below = scratch[layer % 2][:samples] if layer else d_x[m]
            np.dot(delta, _layer(parameters[m], start, inputs, outputs)[0].T, d_below)
            delta, slope, active = d_below, d_below.reshape(-1), below.reshape(-1)
            if layer and tanh:
                for k in range(len(slope)):
                    slope[k] *= ONE - active[k] * active[k]
            elif layer:
                for k in range(len(slope)):
                    slope[k] = pick(active[k] <= ZERO, ZERO, slope[k])
    return d_x


@njit("(f4[:, :, ::1], i8[:, :])", **_OPTIONS)
def take(array: Floats, indices: Ints) -> Floats:
    out = np.empty((indices.shape[0], indices.shape[1], array.shape[2]), f32)
    for m in range(len(out)):
        for i in range(out.shape[1]):
            source = np.uint64(indices[m, i])
            for j in range(out.shape[2]):
                out[m, i, j] = array[m, source, j]
    return out
