"""The compiled back end against eager PyTorch, and what a CUDA graph needs of a generation."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn import functional
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from statewise.backends.base import Shape
from statewise.backends.blas import outer_sum
from statewise.backends.compiled import CompiledBackend
from statewise.backends.eager import TorchBackend
from statewise.rows import ahead, total
from statewise.training.module import Loop
from support import CAR, assert_close, fit, population, weights


@settings(max_examples=40, derandomize=True, deadline=None)
@given(
    activation=st.sampled_from(["relu", "tanh"]),
    depth=st.integers(0, 3),
    sizes=st.tuples(st.integers(1, 9), st.integers(1, 110), st.integers(1, 5)),
    samples=st.integers(1, 300),
    seed=st.integers(0, 999),
)
def test_hand_written_derivatives_equal_autograd(activation, depth, sizes, samples, seed):
    shape = Shape((sizes[0], *[sizes[1]] * depth, sizes[2]), activation, offset=3)
    rng = np.random.default_rng(seed)
    flat, x, d_out = (
        rng.normal(0, scale, size).astype(np.float32)
        for scale, size in [
            (0.15, (2, shape.end + 2)),
            (2, (2, samples, sizes[0])),
            (1 / samples, (2, samples, sizes[2])),
        ]
    )
    results = []
    for backend in (CompiledBackend(), TorchBackend("cpu", graphs=False)):
        gradients = backend.zeros(*flat.shape)
        network = backend.network(shape, backend.array(flat), gradients)
        predicted, outputs = network.predict(backend.array(x)), network.forward(backend.array(x))
        network.backward(backend.array(d_out))
        network.forward(backend.array(x))
        results.append(
            [predicted, outputs, gradients, network.input_gradient(backend.array(d_out))]
        )
    for ours, theirs in zip(*results, strict=True):
        assert_close(ours, theirs, 5e-5)


def test_the_fast_tanh_is_exact_to_rounding_and_keeps_nan():
    x = np.r_[np.linspace(-12, 12, 10001), 1e-20, np.inf, np.nan].astype(np.float32)
    identity = np.array([[1, 0, 1, 0]], np.float32)
    network = CompiledBackend().network(Shape((1, 1, 1), "tanh"), identity, identity * 0)
    np.testing.assert_allclose(network.predict(x[None, :, None]).ravel(), np.tanh(x), rtol=5e-7)


def differentiable(k, x, y):
    x = x.clone().requires_grad_()
    positive = x.abs() + 0.5
    terms = [
        *(f(x) for f in (torch.exp, torch.expm1, torch.sin, torch.cos, torch.tanh, torch.atan)),
        *(f(x) for f in (torch.sinh, torch.cosh, torch.sigmoid, torch.relu, functional.softplus)),
        *(f(positive) for f in (torch.log, torch.log1p, torch.log2, torch.sqrt, torch.rsqrt)),
        *(f(x.tanh() / 2) for f in (torch.asin, torch.acos, torch.tan)),
        *(f(x, y) for f in (torch.maximum, torch.minimum, torch.atan2, torch.remainder)),
        *(x**3, positive**k, 1 / positive, 2 - x, -x, x.square(), torch.lerp(x, y, k)),
        *(x.clamp(-0.5, 0.5), x.clamp(min=k), x.clamp(1 - k, 1 + k), torch.where(x > y, x, 0.1)),
    ]
    values = torch.stack(terms, -1)
    slopes = [
        torch.autograd.grad(term, x, torch.ones_like(x), retain_graph=True)[0] for term in terms
    ]
    return values.detach(), torch.stack(slopes, -1)


def structural(k, x, y):
    both = torch.stack([x, y, x * y], -1)
    filled = torch.zeros_like(both)
    filled[..., 1] = y
    flags = [(x > 0) & (y <= 0), (x >= y) | ~(x != 0), (x > 0) ^ (y < 0), (both > 0).any(-1)]
    reduced = [both.sum(-1), both.mean(-1), both.amax(-1), both.amin(-1), both.argmax(-1)]
    rounded = [x.floor(), x.ceil(), x.round(), x.long(), x.sign(), x.masked_fill(y > 0, 7)]
    scanned = ahead(x - total(x) / total(torch.ones_like(x)), k * y.tanh())
    return (
        torch.cat([both.flip(-1), both.cumsum(-1), both.roll(1, -1)[..., 1:], filled], -1),
        torch.stack([column.float() for column in flags + reduced + rounded], -1),
        ahead(scanned, y * 0) + x,
        total(scanned * y),
    )


def arguments(samples=11):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(2, 3, samples)).astype(np.float32)
    return rng.uniform(0.2, 0.8, (3, 1)).astype(np.float32), x, y


@pytest.mark.parametrize("function", [differentiable, structural])
def test_compiled_operators_equal_pytorchs(function):
    backend = CompiledBackend()
    compiled = backend.compile(function, shared=1)
    for samples in (1, 11):
        expected = function(*map(torch.tensor, arguments(samples)))
        for ours, theirs in zip(compiled(*arguments(samples)), expected, strict=True):
            assert_close(ours, theirs, 2e-5)
    assert backend.uncompiled == []


def test_a_compiled_function_can_change_its_arguments():
    def swap(k, x, y):
        before = x.clone()
        x.copy_(y / total(y * y))
        y.copy_(before)
        k += 1
        return ()

    backend, ours, theirs = CompiledBackend(), arguments(), list(map(torch.tensor, arguments()))
    backend.compile(swap, shared=1)(*ours)
    swap(*theirs)
    assert backend.uncompiled == []
    for mine, expected in zip(ours, theirs, strict=True):
        assert_close(mine, expected, 1e-6)


@pytest.mark.parametrize(
    "function",
    [
        lambda k, x, y: (x - x.mean(),),
        lambda k, x, y: (x.flip(1),),
        lambda k, x, y: (x / x.shape[1],),
        lambda k, x, y: (x * torch.arange(x.shape[1]),),
        lambda k, x, y: (x if k > 0.5 else y,),
        lambda k, x, y: (x.erf(),),
        lambda k, x, y: (torch.div(x, k, rounding_mode="floor"),),
    ],
)
def test_what_cannot_be_compiled_runs_in_pytorch_one_member_at_a_time(function):
    backend = CompiledBackend()
    (ours,) = backend.compile(function, shared=1)(*arguments())
    assert len(backend.uncompiled) == 1
    for member in range(3):
        (alone,) = function(*(torch.tensor(x[member : member + 1]) for x in arguments()))
        assert_close(ours[member], alone[0], 0)


SMALL = ["policy.width=8", "critic.width=8", "rollout.envs=3", "rollout.steps=16"]
SETTINGS = {
    "paper": CAR,
    "ppo": ["env=cartpole", "loss=ppo", *SMALL, "update.epochs=2", "update.target_kl=0.01"],
    "normalised": ["env=pendulum", "loss=spo", *SMALL, "update.epochs=1", "criterion=average"],
    "dpg": ["env=pendulum", "loss=dpg", *SMALL, "replay.sample=5", "update.minibatches=2"],
}


@pytest.mark.parametrize("name", SETTINGS)
def test_both_back_ends_train_alike(name):
    compiled, eager = (population(*SETTINGS[name], f"backend={x}") for x in ("auto", "torch"))
    ours, theirs = fit(compiled, 2), fit(eager, 2)
    assert compiled.backend.uncompiled == []
    assert_close(weights(compiled), weights(eager), 2e-4)
    assert_close(ours[-1]["value_loss"], theirs[-1]["value_loss"], 1e-3)


class Tape(TorchDispatchMode):
    """Stands in for a CUDA graph: operators are recorded once, and no Python runs again."""

    def __init__(self, step):
        super().__init__()
        self.step, self.calls, self.inputs = step, [], None

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        waits = ("_local_scalar_dense", "nonzero", "masked_select", "is_nonzero")
        assert func.overloadpacket.__name__ not in waits, f"{func} waits for the device"
        # A single number from Python is a kernel's argument; anything larger would be a copy.
        assert func.overloadpacket.__name__ != "lift_fresh" or args[0].ndim == 0
        self.calls.append((func, args, kwargs or {}, output := func(*args, **(kwargs or {}))))
        return output

    def __call__(self, *inputs):
        if self.inputs is None:
            self.inputs = inputs
            with self:
                self.result = self.step(*inputs)
            return self.result
        now = {id(old): new for old, new in zip(self.inputs, inputs, strict=True)}

        def current(tensor):
            return now.get(id(tensor), tensor)

        for func, args, kwargs, output in self.calls:
            args, kwargs = tree_map_only(torch.Tensor, current, (args, kwargs))
            with torch.no_grad():
                again = func(*args, **kwargs)
            now |= {id(a): b for a, b in zip(tree_leaves(output), tree_leaves(again), strict=True)}
        return now[id(self.result)]


@pytest.mark.parametrize("name", SETTINGS)
def test_a_generation_can_be_replayed_as_a_graph(name):
    plain, taped = (population(*SETTINGS[name], "backend=torch", seeds=(0, 1)) for _ in range(2))
    taped.backend.capture = Tape
    assert_close(fit(taped, 4)[-1]["value_loss"], fit(plain, 4)[-1]["value_loss"], 0)
    assert_close(weights(taped), weights(plain), 0)


@pytest.mark.parametrize("name", [name for name in SETTINGS if name != "paper"])
def test_a_generation_keeps_every_tensor_on_the_device(name, monkeypatch):
    """PyTorch's `meta` device holds no data, and refuses to mix with the CPU as a GPU does."""
    meta = TorchBackend("meta", graphs=False)
    monkeypatch.setattr("statewise.training.population.make_backend", lambda *_: meta)
    loop = Loop(population(*SETTINGS[name], "rollout.steps=8"), bool)
    loop.training_step(loop.transfer_batch_to_device(0))
    assert loop.outcome.device.type == "meta"


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
@pytest.mark.parametrize("name", SETTINGS)
def test_cuda_graphs_train_like_the_cpu(name):
    cpu, cuda = (population(*SETTINGS[name], f"device={x}", seeds=(0, 1)) for x in ("cpu", "cuda"))
    fit(cpu, 4), fit(cuda, 4)
    assert_close(weights(cuda), weights(cpu), 1e-3)


@pytest.mark.parametrize("small", [0, 3000, 10**6])
def test_splitting_products_for_blas_changes_nothing(small, monkeypatch):
    rng, shape = np.random.default_rng(0), Shape((3, 5, 5, 2), "tanh")
    flat, x, d_out = (
        rng.normal(size=s).astype("f") for s in [(1, shape.end), (1, 250, 3), (1, 250, 2)]
    )
    results = []
    for limit in (small, 1):
        monkeypatch.setattr("statewise.backends.compiled.small_product", lambda limit=limit: limit)
        network = CompiledBackend().network(shape, flat, gradients := flat * 0)
        results.append([network.forward(x), network.backward(d_out) or gradients])
    for ours, theirs in zip(*results, strict=True):
        assert_close(ours, theirs, 1e-4)
    left, right, out = (rng.normal(size=s).astype("f") for s in [(9, 41), (9, 20), (41, 20)])
    outer_sum(left, right, out, small)
    assert_close(out, left.T @ right, 1e-5)
