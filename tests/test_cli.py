"""What users type: good input in any dress, and bad input refused before anything is made."""

import os
import re
import resource
import shutil
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import statewise
from statewise.cli.keys import KEYS
from statewise.cli.main import main
from statewise.config.compose import Composer
from statewise.config.overrides import Assignment, parse
from statewise.runs.checking import Checker
from statewise.runs.plan import Planner
from support import CAR, COMPOSER, ROOT, Command, spec, toy, train

BAD = [
    (["loss.margn=1"], "Did you mean 'loss.margin'?"),
    (["width=3"], "'critic.width' or 'policy.width'"),
    (["loss=ppo", "loss.clip_range=0.1"], "Did you mean 'loss.margin'?"),
    (["n_steps=32"], "Did you mean 'rollout.steps'?"),
    (["env.id=Acrobot-v1"], "Add env=gym"),
    (["env.mass=2"], "env.kwargs.mass"),
    (["--seed", "1"], "key=value"),
    (["device=auto"], "cpu, cuda or cuda:N"),
    (["optimizer=sgd"], "is a section"),
    (["loss=spo", "loss._target_=toys.reordered"], "in that order"),
    (["loss=spo", "loss._target_=toys.Toy"], "is not a subclass of statewise.algorithms"),
    (toy("Sloppy", "env.kwargs.fault=old_reset"), "should return (observation, info)"),
    (toy("Sloppy", "env.kwargs.fault=short"), "1 features, and its observation_space has 2"),
    (["criterion=total", "gamma=0.9"], "gamma has no effect"),
    (["init_from=nowhere"], "init_from: nowhere is not a folder"),
    (["~gamma"], "gamma needs a value"),
    (["~loss"], "cannot be removed"),
    (["--resolve"], "goes with --cfg"),
    (["gama=0.9"], "Did you mean 'gamma'?"),
    (["+gama=0.9"], "Did you mean 'gamma'?"),
    (["loss=hnge"], "Did you mean 'hinge'?"),
    (["env=CartPole"], "Did you mean 'cartpole'?"),
    (["--multi"], "Did you mean '--multirun'?"),
    (["loss"], "key=value"),
    (["loss.margin=-1"], "loss.margin=-1"),
    (["loss.margin=wide"], "loss.margin=wide"),
    (["loss.classifier=ration"], "Did you mean 'ratio'?"),
    (["loss.skip=maybe"], "true or false"),
    (["loss=impala", "loss.margin=1"], "impala has no margin"),
    (["gamma=1.5"], "less than or equal to 1"),
    (["gamma=nan"], "gamma=nan"),
    (["gamma=${nowhere}"], "nowhere"),
    (["-m", "gamma=0.9,\xa00.8"], "no-break spaces"),
    (["gamma=(("], "Cannot read"),
    (["policy.width=0"], "policy.width=0"),
    (["policy.width=true"], "should be a number"),
    (["policy.activation=rellu"], "'silu' or 'elu'"),
    (["policy.sigma.init=2"], "policy.sigma.max=0.5"),
    (["seed=-1"], "seed=-1"),
    (["seed=0,1"], "Add -m"),
    (["-m", "seed=range(5,1)"], "no values"),
    (["-m", "workers=1,2"], "one value for the whole command"),
    (["total_steps=9", "generations=9"], "one budget"),
    (["replay.size=5"], "replay.sample=128"),
    (["update.minibatches=999"], "192 trajectories"),
    (["output_dir=/dev/null/runs"], "Cannot write"),
    (["output_dir=/proc/runs"], "Cannot write"),
    (["device=cuda:99"], "no such GPU"),
    (["wandb.mode=online"], "wandb login"),
    (["hydra.run.dir=x"], "use output_dir"),
    (["hydra/launcher=slurm"], "submitit_slurm"),
    (["--config-dir", "nowhere"], "not a folder"),
    (["+experiment=nowhere.yaml"], "Cannot read nowhere.yaml"),
    (["env=gym"], "needs env.id"),
    (["env=gym", "env.id=CartPol-v1"], "CartPole"),
    (["env=gym", "env.id=nowhere:Env-v0"], "nowhere"),
    (["env=gym", "env.id=CartPole-v1", "env.kwargs.size=1"], "size"),
    (["env=gym", "env.id=CartPole-v1", "env.wrappers=[os.system]"], "not a subclass"),
    (["env=cartpole", "loss=dpg"], "continuous actions"),
    (["loss=dpg", "entropy.bonus=1"], "no meaning"),
    (["loss._target_=toys.absent"], "cannot import 'toys.absent'"),
    (["loss=spo", "loss._target_=toys.averaged"], "a loss for each sample"),
    (["loss=spo", "+loss.extra=1"], "extra"),
    (["env=cartpole", "network=cnn"], "needs an observation with an array of 2 to 4 axes"),
    (toy("Spaces", "env.kwargs.observation=text"), "Text"),
    (toy("Spaces", "env.kwargs.action=text"), "action space"),
    (toy("Toy", "eval.labels=true"), "tensor environment"),
]


@pytest.mark.parametrize(("arguments", "words"), BAD, ids=[" ".join(x) for x, _ in BAD])
def test_bad_input_gets_one_message_and_no_folder(here, capsys, monkeypatch, arguments, words):
    monkeypatch.delenv("WANDB_API_KEY", raising=False)
    monkeypatch.setenv("NETRC", str(here / "absent"))
    with pytest.raises(SystemExit) as stop:
        main(["train", *arguments])
    assert stop.value.code == 2
    assert words in capsys.readouterr().err
    assert list(here.iterdir()) == []


def test_a_missing_simulator_names_its_extra(monkeypatch):
    for name in [name for name in sys.modules if name.startswith("gymnasium.envs.box2d")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "Box2D", None)
    with pytest.raises(statewise.UserError, match=r"statewise\[box2d\]"):
        Planner(1).check(spec("env=lunar_lander"))


BOMB = "a0: &a0 [x, x]\n" + "".join(
    f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}, *a{i}]\n" for i in range(40)
)
LIMITS = [
    (["train", "-m", "seed=range(1000000000000)"], "", "100,000"),
    (["train", "-m", "seed=range(9999)", "policy.width=range(1,999)"], "", "100,000"),
    (["sweep", "margin", "study.trials=1e9"], "", "100,000"),
    (["train", "policy.width=1e9"], "", "8192"),
    (["train", "total_steps=1e15"], "", "10,000,000"),
    (["train", "replay.size=1e9"], "", "GiB of memory"),
    (["train", "rollout.envs=1e12"], "", "GiB of memory"),
    (["train", "+experiment=file.yaml"], BOMB, "aliases expanded"),
    (["sweep", "file.yaml"], BOMB, "aliases expanded"),
    (["sweep", "file.yaml"], "a: &a [*a]", "aliases expanded"),
    (["sweep", "file.yaml"], "[" * 50 + "]" * 50, "32 levels"),
    (["sweep", "file.yaml"], "[" * 100_000, "nesting"),
    (["sweep", "file.yaml"], "#" * 2**21, "the limit is 1,048,576"),
]


@pytest.mark.parametrize(("arguments", "text", "words"), LIMITS, ids=range(len(LIMITS)))
def test_input_past_a_limit_is_refused_under_caps_on_memory_and_time(here, arguments, text, words):
    def cap():
        import psutil

        resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 2**30,) * 2)
        resource.setrlimit(resource.RLIMIT_CPU, (20, 20))

    (here / "file.yaml").write_text(text)
    command = Command(*arguments, before=cap)
    assert command.wait() == 2, command.output
    assert words in command.output
    assert os.listdir(here) == ["file.yaml"]  # noqa: PTH208


@pytest.mark.parametrize(
    "mistake",
    [
        *("train gama=0.9", "train +experiment=absent.yaml", "train init_from=absent"),
        *("train -m gama=interval(0.5,0.9)", "train hydra.lancher.mem_gb=1"),
        *("sweep absent.yaml", "sweep study.yaml gama=0.9", "sweep study.yaml study.trails=4"),
        *("sweep study.yaml init_from=absent", "sweep mistyped.yaml"),
        "train env=tabular env.file=absent.yaml",
    ],
)
def test_a_mistyped_key_or_file_is_refused_before_pytorch_is_imported(here, mistake):
    (here / "study.yaml").write_text("variants: {a: {loss: ppo}}")
    (here / "mistyped.yaml").write_text("variants: {a: {loss: ppo, gama: 0.9}}")
    script = "from statewise.cli.main import *\ntry: main()\nfinally: print(*sys.modules)"
    command = [sys.executable, "-c", script, *mistake.split()]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 2
    assert re.search("gama|absent|lancher|trails", done.stderr), done.stderr
    assert "hydra" in done.stdout.split()
    assert "torch" not in done.stdout.split()


def test_help_lists_every_group_and_key_without_importing_torch():
    script = (
        "from statewise.cli.main import *\ntry: main(['train', '-h'])\nfinally: print(*sys.modules)"
    )
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout
    assert {"rocket_car", "weighted_hinge", "n_step", "on_policy"} <= set(printed.split())
    assert not {"torch", "lightning", "pandas", "wandb"} & set(printed.split())
    listed = {word for keys in KEYS for word in keys.replace(",", " ").replace(".", " ").split()}
    internal = {
        "name",
        "_target_",
        "digest",
        "labels",
        "recipe",
        "network",
        "logger",
        "per_seed",
        "callbacks",
        "earlier_budgets",
    }
    assert {key.split(".")[-1] for key in spec().flat} - internal <= listed


NEED_AN_ID = ("gym", "vector", "envpool")
DISCRETE = ("cartpole", "cartpole_positions", "acrobot", "lunar_lander", "tabular", "atari")


@pytest.mark.parametrize("env", [x for x in COMPOSER.options("env") if x not in NEED_AN_ID])
def test_every_environment_composes_with_every_loss(env):
    if env == "lunar_lander":
        pytest.importorskip("Box2D")
    losses = set(COMPOSER.options("loss"))
    if env != "tokens":  # They share their presets with grpo.
        losses -= {"dr_grpo", "dapo", "gspo", "cispo", "sapo", "rloo"}
    losses -= {"dpg", "sac", "td3"} if env in DISCRETE else {"dqn", "pqn"}
    losses -= {"dpg", "sac", "td3", "dqn", "pqn"} if env == "tokens" else set()
    losses -= {"sac"} if env == "lqr" else set()
    losses = {"dqn"} if env == "atari" else losses  # A check of Atari takes seconds.
    for findings in Checker(None).check([spec(f"env={env}", f"loss={x}") for x in sorted(losses)]):
        assert findings.estimate.memory < {"atari": 1.1e9, "tokens": 400e6}.get(env, 250e6)


def test_the_defaults_are_the_papers():
    flat = spec("loss=hinge").flat
    expected = {"rollout.envs": 64, "rollout.steps": 200, "replay.size": 5000, "replay.sample": 128}
    expected |= {"policy.width": 128, "critic.width": 128, "optimizer.lr": 1e-3, "gamma": 0.99}
    expected |= {"loss.margin": 0.5, "generations": 150, "advantage.cap": True, "schedule.lr": 1}
    assert {key: flat[key] for key in expected} == expected
    assert spec().minibatches == 192
    assert not spec("env=cartpole", "recipe=replay").advantage.settings["cap"]


@pytest.mark.parametrize("loss", ["hinge", "weighted_hinge"])
@pytest.mark.parametrize("env", ["cartpole", "pendulum", "lunar_lander", "hopper"])
def test_sign_labels_are_not_centred_by_default(env, loss):
    assert spec(f"env={env}", f"loss={loss}").update.advantages != "standardized"


keys = st.sampled_from(["a", "b", "3", "a b", "x:y", "true", "no", 3, -1, 0.5])
values = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False)
    | st.text(st.characters(codec="utf-8", exclude_categories=["Cc"])),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(keys, inner),
    max_leaves=5,
)


@settings(max_examples=150, derandomize=True, deadline=None)
@given(values)
def test_any_value_survives_being_written_as_an_override(value):
    assert parse(str(Assignment("env.kwargs.key", value))).value == value


@pytest.mark.parametrize(
    "dress",
    [
        lambda text: b"\xef\xbb\xbf" + text.encode(),
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: ("\n\n# café\n" + text + "\n\n").encode(),
        lambda text: text.replace("# @package _global_\n", "").encode(),
    ],
)
def test_a_config_file_as_people_save_it(tmp_path, dress):
    folder = tmp_path / "mes réglages" / "experiment"
    folder.mkdir(parents=True)
    text = "# @package _global_\ndefaults:\n  - override /loss: ppo\noptimizer:\n  lr: 2e-3\n"
    (folder / "mine.yaml").write_bytes(dress(text))
    expected = spec("loss=ppo", "optimizer.lr=0.002")
    assert Composer([folder.parent]).spec(["+experiment=mine"]) == expected
    assert spec(f"+experiment={folder / 'mine.yaml'}") == expected


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"optimizer:\n\tlr: 1\n", "line 2.*not tabs"),
        (b"gamma: 0.9\ngamma: 0.8\n", "'gamma' appears twice"),
        ("gamma: 0.9".encode("utf-16"), "not UTF-8"),
        (b"Gamma: 0.9", "Did you mean 'gamma'"),
        (b"loss: ppo", "override /loss"),
    ],
)
def test_an_unclear_config_file_gets_its_cause_named(tmp_path, content, words):
    (tmp_path / "mine.yaml").write_bytes(content)
    with pytest.raises(statewise.UserError, match=words):
        spec(f"+experiment={tmp_path / 'mine.yaml'}")


def test_a_users_file_may_not_hide_behind_a_bundled_one(tmp_path):
    shutil.copytree(ROOT / "conf/loss", tmp_path / "loss")
    with pytest.raises(statewise.UserError, match="would be ignored"):
        Composer([tmp_path])


def test_a_run_has_its_files_its_metrics_and_a_quiet_terminal(here):
    folder = here / "mes résultats, 1=2 [b]"
    command = [sys.executable, "-m", "src.train", "loss=hinge", *CAR, f"output_dir={folder}"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True)
    assert done.stderr == ""
    assert "38.78" in done.stdout
    assert str(folder) in done.stdout
    assert len(done.stdout.splitlines()) < 8
    (run,) = folder.glob("rocket_car_hinge_seed-0")
    files = {"config.yaml", "metrics.csv", "result.json", "policy.pt", "checkpoint.pt"}
    assert files <= {path.name for path in run.iterdir()}
    logged = "generation env_steps return cost eval_return eval_cost policy_loss value_loss skipped"
    logged += " ratio_mean ratio_std kl sigma explained_variance steps_per_second"
    assert set(logged.split()) <= set((run / "metrics.csv").read_text().splitlines()[0].split(","))


def test_the_python_interface(here):
    settings = dict(line.split("=") for line in CAR) | {
        "seed": range(2),
        "loss": ["hinge", "impala"],
    }
    runs = statewise.load_runs(statewise.train(settings))
    assert runs[["loss", "seed"]].to_numpy().tolist() == [
        [x, y] for x in ("hinge", "impala") for y in (0, 1)
    ]
    assert (runs.env_steps == 4 * 2 * 200).all()
    policy = statewise.load_policy(runs.run_dir[0])
    assert policy([[0, 1], [1, 0], [2, 2]]).shape == (3, 1)
    with pytest.raises(statewise.UserError, match="a batch of observations"):
        policy([0, 1])
    with pytest.raises(statewise.UserError, match="holds 4 runs"):
        statewise.load_policy("outputs")


def test_an_objective_that_cannot_be_compiled_trains_and_says_so(tmp_path, capsys):
    (run,) = train(tmp_path, *CAR, "loss=spo", "loss._target_=toys.branching")
    assert run.result()["status"] == "finished"
    assert "Not compiled" in capsys.readouterr().out
