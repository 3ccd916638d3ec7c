"""A policy as one ONNX file, with its encoding, normaliser and action limits inside."""

import logging
import warnings
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

import torch

from statewise.errors import UserError, missing_extra
from statewise.files import atomic
from statewise.networks.leaves import Leaf
from statewise.networks.spaces import MASK
from statewise.networks.stored import StoredPolicy


def input_names(policy: StoredPolicy) -> list[str]:
    names = _names("observation", policy.layout.observation)
    if policy.layout.masked:
        names.append(MASK)
    return [*names, "state"] if policy.state_size else names


def output_names(policy: StoredPolicy) -> list[str]:
    names = _names("action", policy.layout.action.leaves)
    return [*names, "next_state"] if policy.state_size else names


def _names(kind: str, leaves: Sequence[Leaf]) -> list[str]:
    return [".".join(map(str, [kind, *leaf.path])) for leaf in leaves]


def _examples(policy: StoredPolicy) -> tuple[torch.Tensor, ...]:
    examples = [
        torch.zeros(2, *leaf.shape, dtype=torch.int64 if leaf.counts else torch.float32)
        for leaf in policy.layout.observation
    ]
    if policy.layout.masked:
        examples.append(torch.ones(2, sum(policy.layout.action.counts), dtype=torch.bool))
    if policy.state_size:
        examples.append(torch.zeros(2, policy.state_size))
    return tuple(examples)


def export(policy: StoredPolicy, file: Path) -> None:
    """Inputs have a batch axis first. They are float32, int64 for choices, or bool for a mask."""
    if not (find_spec("onnx") and find_spec("onnxscript")):
        raise UserError(missing_extra("ONNX", "export"))
    examples = _examples(policy)
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            policy.eval(),
            examples,
            input_names=input_names(policy),
            output_names=output_names(policy),
            dynamic_shapes=(tuple({0: "batch"} for _ in examples),),
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    model = program.model_proto
    for node in model.graph.node:
        del node.metadata_props[:]  # Stack traces, with the paths of this machine.
    with atomic(file) as stream:
        stream.write(model.SerializeToString())
