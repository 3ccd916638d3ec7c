"""Small convolutions as sums of products, with no copy of the patches."""

import math

import torch

from statewise.compiler.calls import Call, UnsupportedError, real
from statewise.compiler.graph import Value, row_major

LARGEST_PATCH = 128  # The inputs of one filter, in a convolution that is compiled.


def _patches(call: Call) -> Value:
    """[image, y, x, row, column, channel]: what each place of a small convolution sees.

    PyTorch is quicker for a large one, and for an image whose channels do not lie side by side.
    """
    given, (_, channels, *kernel) = call.arguments, call.weight.shape
    is_plain = not (given["transposed"] or any(given["padding"])) and given["groups"] == 1
    if not (is_plain and len(kernel) == 2 and set(given["dilation"]) == {1}):
        raise UnsupportedError
    is_channels_last = given["input"].is_contiguous(memory_format=torch.channels_last)
    if not is_channels_last or channels * math.prod(kernel) > LARGEST_PATCH:
        raise UnsupportedError
    image, strides = real(call.input), (list(given["stride"]) * 2)[:2]
    image.node.kept = True
    places = [(image.shape[2 + i] - kernel[i]) // strides[i] + 1 for i in range(2)]
    index = tuple(
        (offset, each, strides[0] * down, strides[1] * across, down, across, channel)
        for offset, each, channel, down, across in image.index
    )
    return Value(call.graph, image.node, (image.shape[0], *places, *kernel, channels), index)


def convolution(call: Call) -> Value:
    patches = _patches(call)
    weights = call.weight.permute([2, 3, 1, 0])  # Stored with the filters side by side.
    weights = call.graph.stored(weights, row_major(weights.shape))
    shape = (*patches.shape[:3], weights.shape[-1], *patches.shape[3:])
    terms = patches.arranged(shape, [0, 1, 2, None, 3, 4, 5])
    terms = terms * weights.arranged(shape, [None, None, None, 3, 0, 1, 2])
    total = terms.sum([4, 5, 6]).arranged(shape[:4], range(4))
    return (total if call.bias is None else total + call.bias).permute([0, 3, 1, 2])


def convolution_backward(call: Call) -> tuple[None, Value, Value]:
    """For a first layer, whose input needs no gradient."""
    if call.output_mask[0]:
        raise UnsupportedError
    patches, gradient = _patches(call), call.grad_output
    gradient.node.kept = True
    shape = (*patches.shape[3:], gradient.shape[1], *patches.shape[:3])
    terms = patches.arranged(shape, [3, 4, 5, None, 0, 1, 2])
    terms = terms * gradient.arranged(shape, [None, None, None, 1, 0, 2, 3])
    of_weights = terms.sum([4, 5, 6]).arranged(shape[:4], range(4))
    of_weights.node.kept = True
    return None, of_weights.permute([3, 2, 0, 1]), gradient.sum([0, 2, 3])
