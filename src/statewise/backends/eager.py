"""The PyTorch back end: stacked weights and autograd, on the CPU or a GPU."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from statewise.backends.base import Shape


def perceptron(shape: Shape, parameters: Tensor, inputs: Tensor) -> Tensor:
    activate = getattr(torch, shape.activation)
    for index, (matrix, bias) in enumerate(shape.layers(parameters)):
        inputs = (activate(inputs) if index else inputs) @ matrix + bias.unsqueeze(-2)
    return inputs


class TorchNetwork:
    def __init__(self, shape: Shape, parameters: Tensor, gradients: Tensor) -> None:
        self.shape = shape._replace(offset=0)
        self.parameters = parameters[:, shape.offset : shape.end]
        self.gradients = gradients[:, shape.offset : shape.end]

    def predict(self, inputs: Tensor) -> Tensor:
        return perceptron(self.shape, self.parameters, inputs)

    def forward(self, inputs: Tensor) -> Tensor:
        self._parameters = self.parameters.detach().requires_grad_()
        self._inputs = inputs.detach().requires_grad_()
        self._outputs = perceptron(self.shape, self._parameters, self._inputs)
        return self._outputs.detach()

    def backward(self, d_outputs: Tensor) -> None:
        self.gradients.copy_(torch.autograd.grad(self._outputs, self._parameters, d_outputs)[0])

    def input_gradient(self, d_outputs: Tensor) -> Tensor:
        return torch.autograd.grad(self._outputs, self._inputs, d_outputs)[0]


class TorchBackend:
    xp: Any = torch

    def __init__(self, device: str, graphs: bool) -> None:
        self.device = device
        self.graphs = graphs
        self.uncompiled: list[str] = []

    def array(self, values: np.ndarray) -> Tensor:
        return torch.from_numpy(values).to(self.device)

    def zeros(self, *shape: int) -> Tensor:
        return torch.zeros(shape, device=self.device)

    def numpy(self, array: Tensor) -> np.ndarray:
        return array.cpu().numpy()

    def take(self, array: Tensor, indices: Tensor) -> Tensor:
        return array[torch.arange(len(array), device=self.device)[:, None], indices]

    def network(self, shape: Shape, parameters: Tensor, gradients: Tensor) -> TorchNetwork:
        return TorchNetwork(shape, parameters, gradients)

    def compile(self, function: Callable[..., Any], shared: int = 0) -> Callable[..., Any]:
        return function

    def eager(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return function

    def capture(self, step: Callable[..., Tensor]) -> Callable[..., Tensor]:
        return CudaGraph(step, self.device) if self.graphs else step


class CudaGraph:
    """Runs a step eagerly once, then records it and replays it on copies of the arguments."""

    def __init__(self, step: Callable[..., Tensor], device: str) -> None:
        self.step = step
        self.device = device
        self.arguments: list[Tensor] = []
        self.graph: torch.cuda.CUDAGraph | None = None

    def __call__(self, *arguments: Tensor) -> Tensor:
        with torch.cuda.device(self.device):
            if not self.arguments:
                return self._warm_up(arguments)
            for fixed, argument in zip(self.arguments, arguments, strict=True):
                fixed.copy_(argument)
            if self.graph is None:
                self.graph = torch.cuda.CUDAGraph()
                with torch.cuda.graph(self.graph):  # Records the kernels without running them.
                    self.result = self.step(*self.arguments)
            self.graph.replay()
            return self.result

    def _warm_up(self, arguments: tuple[Tensor, ...]) -> Tensor:
        """PyTorch asks for a run on a side stream before a capture."""
        self.arguments = [argument.clone() for argument in arguments]
        side = torch.cuda.Stream()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            result = self.step(*self.arguments)
        torch.cuda.current_stream().wait_stream(side)
        return result
