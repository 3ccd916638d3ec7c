"""Between a space's arrays, a stored row, and the flat features that networks take."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from statewise.networks.leaves import Leaf, nested
from statewise.networks.spaces import Layout
from statewise.rows import floats_from_bytes


def encode(leaves: Sequence[Leaf], arrays: Sequence[Tensor]) -> Tensor:
    """Each leaf's [..., size] as one [..., features], laid out like Gymnasium's `flatten`.

    A choice that is outside its space becomes NaN.
    """
    parts = []
    for leaf, array in zip(leaves, arrays, strict=True):
        if not leaf.counts:
            parts.append(array.float())
        for i, (first, count) in enumerate(zip(leaf.low, leaf.counts, strict=False)):
            hot = (
                array[..., i : i + 1] - first == torch.arange(count, device=array.device)
            ).float()
            parts.append(hot / hot.sum(-1, keepdim=True))
    return torch.cat(parts, -1)


def decode(leaves: Sequence[Leaf], features: Tensor) -> Any:
    """[batch, features] as float32 in the space's own shape: a dict or tuple, for such a space."""
    arrays = []
    for leaf, part in zip(leaves, features.split([x.features for x in leaves], -1), strict=True):
        if leaf.counts:
            choices = zip(part.split(leaf.counts, -1), leaf.low, strict=True)
            part = torch.stack([hot.argmax(-1) + first for hot, first in choices], -1).float()
        arrays.append(part.reshape(-1, *leaf.shape))
    return nested(leaves, arrays)


def unpack(layout: Layout, rows: Tensor) -> Tensor:
    """Rows with images, stored as bytes or as floats, as features with pixels from 0 to 1."""
    is_packed = rows.dtype == torch.uint8
    sizes = layout.stored_sizes if is_packed else [leaf.features for leaf in layout.row]
    parts = []
    for leaf, part in zip(layout.row, rows.split(sizes, -1), strict=True):
        if leaf.image and leaf.has_pixels:
            pixels = part.to(torch.float32, memory_format=torch.contiguous_format)
            parts.append(pixels.mul_(1 / 255) if is_packed else pixels * (1 / 255))
        elif is_packed and not leaf.is_bytes:
            parts.append(floats_from_bytes(part))
        else:
            parts.append(part.float())
    return parts[0] if len(parts) == 1 else torch.cat(parts, -1)
