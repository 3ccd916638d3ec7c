"""What a CUDA graph needs of a stage, shown without a GPU, and a real one if there is."""

from contextlib import contextmanager

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from statewise.backends.cuda import CudaBackend
from statewise.envs.traits import Traits
from statewise.networks.normalizer import Normalizer
from statewise.training.environments import Environments
from statewise.training.training import Training
from support import CAR, assert_close, fit, train, training, weights

SMALL = ["policy.width=8", "critic.width=8", "rollout.envs=3", "rollout.steps=16"]
TRANSITIONS = ["replay.warmup=0", "replay.sample=4", "update.minibatches=2"]
SETTINGS = {
    "paper": CAR,
    "ppo": ["env=cartpole", "loss=ppo", *SMALL, "update.epochs=2", "update.target_kl=0.01"],
    "normalised": [
        "env=pendulum",
        "loss=kl_penalty",
        *SMALL,
        "update.epochs=1",
        "criterion=average",
    ],
    "dpg": ["env=pendulum", "loss=dpg", *SMALL, "replay.sample=5", "update.minibatches=2"],
    "sac": ["env=pendulum", "loss=sac", *SMALL, *TRANSITIONS],
    "dqn": ["env=cartpole", "loss=dqn", *SMALL, *TRANSITIONS],
    "gru": ["env=cartpole", "loss=ppo", "network=gru", *SMALL, "update.sequence_steps=2"],
}


class Tape(TorchDispatchMode):
    """Stands in for a CUDA graph: operators are recorded once, and no Python runs again."""

    def __init__(self):
        super().__init__()
        self.calls, self.replays = [], 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        waits = ("_local_scalar_dense", "nonzero", "masked_select", "is_nonzero")
        assert func.overloadpacket.__name__ not in waits, f"{func} waits for the device"
        # A single number from Python is a kernel's argument; anything larger would be a copy.
        assert func.overloadpacket.__name__ != "lift_fresh" or args[0].ndim == 0
        self.calls.append((func, args, kwargs or {}, output := func(*args, **(kwargs or {}))))
        return output

    def replay(self):
        self.replays += 1
        now = {}

        def current(tensor):
            return now.get(id(tensor), tensor)

        for func, args, kwargs, output in (
            self.calls if self.replays > 1 else ()
        ):  # Recording ran it.
            args, kwargs = tree_map_only(torch.Tensor, current, (args, kwargs))
            with torch.no_grad():
                again = func(*args, **kwargs)
            now |= {id(a): b for a, b in zip(tree_leaves(output), tree_leaves(again), strict=True)}


@pytest.fixture
def taping(monkeypatch):
    monkeypatch.setattr("statewise.training.training.make_backend", lambda *_: CudaBackend())
    monkeypatch.setattr(torch.cuda, "CUDAGraph", Tape)
    monkeypatch.setattr(torch.cuda, "graph", lambda tape: tape)


@pytest.mark.parametrize("name", SETTINGS)
def test_every_stage_can_be_replayed_as_a_graph(name, request):
    plain = training(*SETTINGS[name], "backend=torch")
    request.getfixturevalue("taping")
    taped = training(*SETTINGS[name])
    assert fit(taped, 4)[-1]["value_loss"] == fit(plain, 4)[-1]["value_loss"]
    assert_close(weights(taped), weights(plain), 0)
    assert taped.notes == []
    assert all(stage._graph.replays >= 3 for stage in taped.backend.stages)


def test_a_capture_that_fails_falls_back_on_eager_pytorch(request, monkeypatch):
    @contextmanager
    def failing(_):
        raise RuntimeError("operation not permitted when stream is capturing")
        yield

    plain = training(*CAR, "backend=torch")
    request.getfixturevalue("taping")
    monkeypatch.setattr(torch.cuda, "graph", failing)
    run = training(*CAR)
    fit(run), fit(plain)
    assert_close(weights(run), weights(plain), 0)
    assert "stream is capturing" in run.notes[0]


def test_code_that_a_graph_would_freeze_is_not_captured(taping):
    run = training(*CAR, "loss=spo", "loss._target_=ideas.noisy_numpy")
    fit(run)
    assert run.notes == [
        "Not captured, so the update runs slowly in PyTorch: it draws from np.random."
    ]


@pytest.mark.parametrize("name", [name for name in SETTINGS if name != "paper"])
def test_every_stage_keeps_its_tensors_on_the_device(name, monkeypatch):
    """PyTorch's `meta` device holds no data, and refuses to mix with the CPU as a GPU does."""
    on_cpu = training(*SETTINGS[name], "rollout.steps=2", "update.minibatches=1")
    spec = on_cpu.spec.replace(backend="torch").model_copy(update={"device": "meta"})
    monkeypatch.setattr(Normalizer, "center_on", lambda *_: None)
    monkeypatch.setattr("statewise.backends.eager.Stage.totals", lambda _: {})
    run = Training(spec, Environments(spec, on_cpu.layout, Traits()))
    run.rollout.gather(run.streams)
    run.learner.learn_from(run.rollout.trajectories(), run.streams)
    outputs = [x for stage in run.backend.stages for x in stage.outputs.values()]
    assert {x.device.type for x in outputs} == {"meta"}


def test_a_cpu_run_never_starts_cuda(tmp_path, monkeypatch):
    """As on a machine whose driver is too old: CUDA seems to be there, and fails when started."""

    def too_old():
        raise RuntimeError("The NVIDIA driver on your system is too old")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "_lazy_init", too_old)
    monkeypatch.setattr(torch.cuda.random, "_lazy_init", too_old)
    assert train(tmp_path, *CAR)[0].result()["status"] == "finished"


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
@pytest.mark.parametrize("name", SETTINGS)
def test_cuda_graphs_train_like_the_cpu(name):
    cpu, cuda = (training(*SETTINGS[name], f"device={x}") for x in ("cpu", "cuda"))
    fit(cpu, 4), fit(cuda, 4)
    assert cuda.notes == []
    assert_close(weights(cuda), weights(cpu), 1e-3)
