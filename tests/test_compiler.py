"""Kernels against eager PyTorch, and what happens when one cannot be had or trusted."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

import programs
from statewise.backends import compiled
from statewise.backends.compiled import CompiledBackend
from statewise.compiler import formulas, kernel, machine
from statewise.compiler.host import HostCall
from statewise.compiler.machine import Processor
from statewise.networks.perceptron import ACTIVATIONS
from statewise.rows import Episodes
from support import assert_close


@pytest.fixture(autouse=True)
def no_kernels_yet(monkeypatch):
    monkeypatch.setattr(compiled, "_kernels", type(compiled._kernels)())


def run(function, *sequences):
    """Its outputs from a kernel, and the notes."""
    backend = CompiledBackend()
    stage = backend.stage("it", function, *sequences)
    stage()
    return stage.outputs, backend.notes


@pytest.mark.parametrize("first", range(0, 120, 30))
def test_random_programs_equal_eager_pytorch(first):
    found = {seed: programs.differences(seed) for seed in range(first, first + 30)}
    assert {seed: wrong for seed, (wrong, _) in found.items() if wrong} == {}
    eager = [note for _, notes in found.values() for note in notes if "runs slowly" in note]
    assert len([note for note in eager if "calls prod" not in note]) <= 1


def test_the_gradient_of_a_product_is_pytorchs_own_where_it_underflows():
    def function(x):
        x = x.clone().requires_grad_()
        return {"slope": torch.autograd.grad(x.prod(), x)[0]}

    rounds = torch.tensor([[2.0, 3.0], [1e-30, 1e-30], [4.0, 5.0]])
    found, _ = run(function, rounds)
    assert found["slope"].tolist() == [function(x)["slope"].tolist() for x in rounds]


# Vector widths of AVX-512, AVX2 and NEON. LLVM splits any that this processor lacks.
@pytest.mark.parametrize(("vector_bytes", "registers"), [(64, 32), (32, 16), (16, 32)])
@settings(max_examples=4, derandomize=True, deadline=None, database=None)
@given(
    activation=st.sampled_from(list(ACTIVATIONS)),
    layer_norm=st.booleans(),
    sizes=st.tuples(st.integers(1, 40), st.integers(2, 210), st.integers(1, 20)),
    samples=st.integers(1, 140),
)
def test_perceptrons_and_their_gradients_at_any_size(
    vector_bytes, registers, activation, layer_norm, sizes, samples
):
    torch.manual_seed(0)
    (inputs, width, outputs), act = sizes, ACTIVATIONS[activation]
    norm = [nn.LayerNorm(width)] if layer_norm else []
    layers = [nn.Linear(inputs, width), *norm, act(), nn.Linear(width, width), act()]
    network = nn.Sequential(*layers, nn.Linear(width, outputs))

    def function(x, slope):
        y = network(x)
        gradients = torch.autograd.grad(y, list(network.parameters()), slope)
        return {"y": y, **{str(i): gradient for i, gradient in enumerate(gradients)}}

    x, slope = torch.randn(3, samples, inputs), torch.randn(3, samples, outputs) / samples
    chip = Processor("", "", vector_bytes, registers)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(kernel, "processor", lambda: chip)
        found, notes = run(function, x, slope)
    assert notes == []
    for name, expected in function(x[1], slope[1]).items():
        assert_close(found[name][1], expected.detach(), 5e-5)


@settings(max_examples=8, derandomize=True, deadline=None, database=None)
@given(
    image=st.tuples(st.integers(1, 5), st.integers(3, 9), st.integers(3, 9), st.integers(1, 9)),
    kernel_size=st.tuples(st.integers(1, 3), st.integers(1, 3)),
    stride=st.tuples(st.integers(1, 3), st.integers(1, 2)),
    filters=st.integers(1, 20),
    bias=st.booleans(),
)
def test_small_convolutions_and_their_gradients(image, kernel_size, stride, filters, bias):
    torch.manual_seed(0)
    layer = nn.Conv2d(image[-1], filters, kernel_size, stride, bias=bias)

    def function(x):
        y = layer(x.permute(0, 3, 1, 2))
        gradients = torch.autograd.grad(y.sin().mean(), list(layer.parameters()))
        return {"y": y, **{str(i): gradient for i, gradient in enumerate(gradients)}}

    backend, x = CompiledBackend(), torch.randn(3, *image)
    (stage := backend.stage("it", function, x))()
    assert not stage.runs_python
    for name, expected in function(x[1]).items():
        assert_close(stage.outputs[name][1], expected.detach(), 1e-5)


@pytest.mark.parametrize("name", ["exp", "expm1", "log", "log1p", "tanh", "erf", "sin", "cos"])
def test_elementary_functions_are_exact_to_rounding(name):
    rng, function = np.random.default_rng(0), getattr(torch, name)
    sizes = np.r_[10 ** rng.uniform(-30, 38, 3000), rng.uniform(0, 90, 3000), rng.random(3000)]
    x = torch.tensor([*sizes, *-sizes, 0, 1, -1, math.inf, -math.inf, math.nan]).float()
    found, notes = run(lambda x: {"y": function(x)}, x[None])
    assert notes == []
    expected = function(x.double()).float()
    torch.testing.assert_close(found["y"][0], expected, rtol=8e-7, atol=1e-37, equal_nan=True)


def test_threads_change_no_bit():
    torch.manual_seed(0)
    network = nn.Sequential(nn.Linear(330, 330), nn.Tanh(), nn.Linear(330, 330))
    x, results = torch.randn(3, 70, 330), []

    def function(x):
        y = network(x)
        (slope,) = torch.autograd.grad(y.square().sum(), network[0].weight)
        return {"y": y, "slope": slope * network[2].weight}

    for cores in (1, 2, 5):
        backend = CompiledBackend()
        backend.cores = cores
        stage = backend.stage("it", function, x)
        stage(), stage()
        assert stage._binding.helpers == cores - 1
        results.append(stage.outputs)
    assert_close(results[0]["slope"][1], function(x[1])["slope"].detach(), 1e-4)
    torch.testing.assert_close(results[1:], results[:1] * 2, rtol=0, atol=0)


def test_sums_over_episodes_and_their_gradients():
    episode_of = torch.tensor([0, 0, 0, 1, 2, 2, 3, 3, 3, 3])
    same = (episode_of[:, None] == episode_of).float()
    ends = torch.tensor([0.0, 0, 1, 1, 0, 1, 0, 0, 0, 1])

    def function(x):
        x = x.clone().requires_grad_()
        mean = Episodes(ends).mean(x * x)
        return {"mean": mean, "slope": torch.autograd.grad(mean @ x, x)[0]}

    x = torch.linspace(-1, 2, 10)
    found, notes = run(function, x[None])
    x.requires_grad_()
    mean = same @ (x * x) / same.sum(1)
    assert notes == []
    assert_close(found["mean"][0], mean.detach(), 1e-6)
    assert_close(found["slope"][0], torch.autograd.grad(mean @ x, x)[0], 1e-6)


class Swapper:
    def __init__(self):
        self.a, self.b = torch.arange(20.0).reshape(4, 5), torch.ones(5, 5).cumsum(0)
        self.seen = torch.zeros(())
        self.look = HostCall(lambda: self.seen.add_(self.a.sum()), changes=[self.seen])

    def step(self, x):
        before = self.a * 2
        self.a.copy_(self.a.flip(1) + x)
        self.look()
        self.b.copy_(self.b.T @ self.b / 100)
        self.b[1:] -= self.b[:-1].clone()
        return {"before": before, "seen": self.seen}


def test_state_changes_in_place_in_order_and_the_proof_leaves_it_alone():
    ours, theirs, x = Swapper(), Swapper(), torch.randn(3, 5)
    found, notes = run(ours.step, x)
    assert notes == []
    for round_ in range(3):
        for name, expected in theirs.step(x[round_]).items():
            assert_close(found[name][round_], expected, 1e-5)
    assert_close(ours.b, theirs.b, 1e-5)


def test_a_kernel_that_differs_from_pytorch_is_not_used(monkeypatch):
    monkeypatch.setitem(formulas.FORMULAS, "sigmoid", lambda self: self / 4 + 0.5)
    x = torch.linspace(-0.5, 0.5, 50)
    found, (note,) = run(lambda x: {"y": x.sigmoid()}, x[None])
    assert "differs from PyTorch's" in note
    assert torch.equal(found["y"][0], x.sigmoid())


def test_a_value_that_enters_unseen_is_caught_by_the_second_inputs():
    level = torch.ones(3)
    alias = memoryview(level.numpy())  # No trace sees this being read.
    found, (note,) = run(lambda x: {"y": x * level + alias[0]}, torch.ones(1, 3))
    assert "something other than its tensors" in note
    assert found["y"].tolist() == [[2, 2, 2]]


def test_errors_that_pytorch_raises_are_raised_by_kernels():
    table, places = torch.arange(4.0), torch.tensor([[0, -4], [0, 4], [3, 1]])
    with pytest.raises(IndexError):
        run(lambda place: {"y": table[place]}, places)
    with pytest.raises(ZeroDivisionError):
        run(lambda place: {"y": 7 // (place - 4)}, places)


@pytest.mark.parametrize("damage", ["cut", "zeroed", "no folder"])
def test_a_broken_cache_is_mended_or_passed_by(tmp_path, monkeypatch, damage):
    monkeypatch.setenv("STATEWISE_CACHE", str(tmp_path / "cache"))
    function, x = lambda x: {"y": x + 1}, torch.ones(1, 3)
    run(function, x)
    (file,) = (tmp_path / "cache").iterdir()
    whole = file.read_bytes()
    file.write_bytes(whole[:200] if damage == "cut" else whole[:100] + bytes(len(whole) - 100))
    if damage == "no folder":
        monkeypatch.setenv("STATEWISE_CACHE", str(file / "below a file"))
    compiled._kernels.clear()
    found, notes = run(function, x)
    assert (found["y"].tolist(), notes) == ([[2, 2, 2]], [])
    assert (file.read_bytes() == whole) == (damage != "no folder")


def test_processors_that_share_a_cache_keep_their_code_apart(tmp_path, monkeypatch):
    monkeypatch.setenv("STATEWISE_CACHE", str(tmp_path))
    own = machine.processor()
    for chip in (own, own._replace(name="generic", features=""), own):
        machine._cached("define i64 @one() {\nret i64 1\n}", chip)
    assert len(list(tmp_path.iterdir())) == 2
