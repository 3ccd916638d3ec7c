"""Format 1 kept a perceptron as one flat array: each layer's [inputs, outputs], then its bias."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

SETTLED_COUNT = 1e5  # Format 1's policies do not say how many observations they had seen.


def split(flat: Tensor, shapes: Sequence[Sequence[int]]) -> list[Tensor]:
    """The start of `flat`, as parameters of these shapes."""
    sizes = [torch.Size(shape).numel() for shape in shapes]
    parts = zip(flat[: sum(sizes)].split(sizes), shapes, strict=True)
    return [part.reshape(*reversed(shape)).t().contiguous() for part, shape in parts]


def policy_from_format_1(old: Mapping[str, Any]) -> dict[str, Any]:
    sizes, scale = old["sizes"], old["scale"].flatten()
    shapes: dict[str, tuple[int, ...]] = {}
    for layer, (inputs, outputs) in enumerate(pairwise(sizes)):
        shapes[f"network.module.{2 * layer}.weight"] = outputs, inputs
        shapes[f"network.module.{2 * layer}.bias"] = (outputs,)
    state = dict(zip(shapes, split(old["weights"], list(shapes.values())), strict=True))
    state |= {
        "normalizer.count": torch.tensor(SETTLED_COUNT),
        "normalizer.mean": old["mean"].flatten(),
        "normalizer.variance": scale.double() ** -2,
        "normalizer.shift": old["mean"].flatten(),
        "normalizer.scale": scale,
    }
    if len(old["spread"]):
        state["log_std" if old["log_sigma"] else "std"] = old["spread"]
        state["std_bounds"] = torch.tensor([0, torch.inf])
    settings = {
        **{"_target_": None, "kwargs": {}, "digest": None, "init": "uniform", "layer_norm": False},
        **{"width": sizes[1], "depth": len(sizes) - 2, "activation": old["activation"]},
        **{"squash": old["squash"], "scale_actions": False, "masks": False, "convolutions": None},
        "sigma": {"init": 1, "min": 1, "max": 1, "log": old["log_sigma"], "state_dependent": False},
    }
    normalized = [old["normalize"]] * sizes[0]
    return {
        "layout": {
            **old["layout"],
            "action": {"leaves": [old["layout"]["action"]]},
            "masked": False,
        },
        "network": ["mlp", 0],
        "critic_outputs": 0,
        "settings": settings,
        "seed": 0,
        "normalized": normalized,
        "state": state,
    }
