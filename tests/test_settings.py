"""What typed settings mean: none is ignored, misread or changed on its way to a run."""

import inspect

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import statewise
from statewise import objectives
from statewise.cli.main import main
from statewise.config.compose import Composer
from statewise.config.jobs import expand
from statewise.config.overrides import as_override, parse
from statewise.config.sources import bundled
from statewise.errors import UserError
from statewise.files import flatten, read_yaml, to_yaml, unflatten
from statewise.setting import follows_progress, key_of, same_setting, setting_key
from statewise.stored import config_text
from support import CAR, COMPOSER, spec, train

GYM = ["env=gym", "env.id=CartPole-v1"]


def expanded(*overrides, composer=COMPOSER):
    return expand(composer, [parse(line) for line in overrides])


def write(file, text):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text)
    return file


def test_the_default_loss_is_the_weighted_hinge_everywhere_but_on_the_car(tmp_path):
    assert spec().loss.name == spec("env=rocket_car").loss.name == "hinge"
    assert spec(*GYM).loss.name == spec("env=tabular").loss.name == "weighted_hinge"
    assert spec("env=cartpole") == spec("env=cartpole", "loss=weighted_hinge")
    for number, (defaults, loss) in enumerate(
        [
            ("[]", "hinge"),
            ("[override /env: rocket_car]", "hinge"),
            ("[override /env: pendulum]", "weighted_hinge"),
            ("[override /loss: ppo]", "ppo"),
        ]
    ):
        file = write(tmp_path / f"{number}.yaml", f"defaults: {defaults}\ngamma: 0.9\n")
        assert spec(f"+experiment={file}").loss.name == loss


@pytest.mark.parametrize(
    ("env", "steps"), [("pendulum", 100_000), ("lqr", 100_000), ("rocket_car", 150 * 64 * 200)]
)
def test_a_budget_belongs_to_the_environment(env, steps):
    for loss in ("ppo", "reinforce", "dpg"):
        found = spec(f"env={env}", f"loss={loss}")
        assert 0 <= found.budget * found.steps_per_generation - steps < found.steps_per_generation


def test_no_bundled_loss_or_preset_sets_a_budget():
    files = [*bundled("conf").glob("loss/*"), *bundled("conf").glob("preset/*/*")]
    assert len(files) > 40
    assert [x.name for x in files if read_yaml(x).keys() & {"total_steps", "generations"}] == []


def test_without_tuned_presets_losses_start_alike_and_the_overrides_say_so():
    def rates(*overrides):
        jobs = expanded("env=cartpole", "loss=hinge,ppo", *overrides).jobs
        assert [spec(*job.overrides) for job in jobs] == [job.spec for job in jobs]
        return {(job.spec.optimizer.lr, job.spec.advantage.numbers["lambda"]) for job in jobs}

    assert len(rates()) == 2
    assert rates("tuned=false") == {(0.001, 0.8)}


def test_a_job_knows_which_keys_were_typed(tmp_path):
    file = write(tmp_path / "mine.yaml", "defaults: [override /loss: ppo]\nupdate: {epochs: 2}\n")
    (job,) = expanded(f"+experiment={file}", "policy={width:3}", "tuned=false").jobs
    assert job.typed == {"loss", "update.epochs", "policy.width"}


@pytest.mark.parametrize(
    "overrides",
    [
        "criterion=total gamma=0.9",
        "criterion=average gamma=0.9",
        "critic.gain_rate=0.5",
        "loss=impala schedule.margin=0",
        "policy._target_=nets.Mine policy.width=8",
        "critic._target_=nets.Mine critic.activation=gelu",
        "policy.depth=0 policy.activation=relu",
        "policy.kwargs.blocks=2",
        "optimizer.kwargs={momentum:0.9}",
        "env=cartpole replay.size=100",
        "env=cartpole replay.prefill=true",
        "normalize.epsilon=0.1",
        "advantage.name=gae",
    ],
)
def test_a_key_without_effect_is_refused(overrides):
    key = overrides.split()[-1].partition("=")[0]
    with pytest.raises(UserError, match=f"{key} has no effect: "):
        expanded(*overrides.split())


@pytest.mark.parametrize(
    "overrides",
    [
        "criterion=total gamma=1",
        "loss=impala schedule.margin=1",
        "policy._target_=nets.Mine policy.layer_norm=false",
        "policy._target_=nets.Mine +policy.kwargs.units=${policy.width} policy.width=8",
        "+experiment=car_tuned criterion=total",
    ],
)
def test_a_neutral_value_or_one_that_is_referred_to_is_not(overrides):
    assert expanded(*overrides.split()).notes == []


def test_a_key_that_some_runs_use_applies_to_those():
    found = expanded("criterion=total,discounted", "gamma=0.9,0.8")
    assert [job.spec.discount for job in found.jobs] == [1, 0.9, 0.8]
    assert found.jobs[0].overrides == ("criterion=total",)
    assert "gamma applies to some runs only" in found.notes[0]


def test_a_key_without_effect_is_refused_in_a_file_too(here):
    write(here / "mine.yaml", "criterion: total\ngamma: 0.9\n")
    with pytest.raises(UserError, match="gamma has no effect"):
        statewise.train("+experiment=mine.yaml")
    write(here / "mine.yaml", "hydra: {job: {chdir: true}}\n")
    with pytest.raises(UserError, match="sets hydra"):
        statewise.train("+experiment=mine.yaml")


def test_so_is_a_key_that_the_algorithm_or_the_spaces_leave_unused(here, capsys):
    with pytest.raises(UserError, match="advantage has no effect: loss=dpg uses no estimator"):
        statewise.train(["loss=dpg", "advantage=td"])
    with pytest.raises(UserError, match=r"sigma\.init has no effect: the actions are discrete"):
        statewise.train(["env=cartpole", "policy.sigma.init=0.5"])
    with pytest.raises(UserError, match=r"layer_norm has no effect: policy\.depth=0"):
        statewise.train(["policy.depth=0", "policy.layer_norm=true"])
    statewise.train(["loss=dpg,hinge", "advantage=td,gae", "--dry-run"])
    printed = capsys.readouterr().out
    assert "advantage applies to some runs only" in printed
    assert "3 runs" in printed


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("020000", 20000),
        ("-0_10", -10),
        ("0x10", 16),
        ("1:30", "1:30"),
        ("1:30.5", "1:30.5"),
        ("2024-01-02", "2024-01-02"),
        ("{off: no}", {"off": False}),
    ],
)
def test_yaml_reads_as_it_looks(tmp_path, text, value):
    assert read_yaml(write(tmp_path / "a.yaml", f"key: {text}")) == {"key": value}
    assert read_yaml(write(tmp_path / "b.yaml", to_yaml([value, text]))) == [value, text]


def test_leading_zeros_and_yes_by_flag_and_by_file(tmp_path):
    text = "total_steps: 020000\nnormalize: {rewards: yes}\nenv: {kwargs: {a: 1:30, b: 'no'}}\n"
    typed = ["total_steps=020000", "normalize.rewards=yes", "env.kwargs={a:'1:30',b:'no'}"]
    for found in (spec(f"+experiment={write(tmp_path / 'a.yaml', text)}"), spec(*typed)):
        assert (found.total_steps, found.normalize.rewards) == (20000, True)
        assert found.env.kwargs == {"a": "1:30", "b": "no"}


@pytest.mark.parametrize("value", ["no", "Off", "010", "[1, yes]", "{a: on}"])
def test_where_text_may_be_meant_they_are_refused_as_ambiguous(tmp_path, value):
    write(tmp_path / "env/mine.yaml", f"id: Mine-v0\nkwargs:\n  slippery: {value}\n")
    with pytest.raises(UserError, match=r"line 3: \w+ is ambiguous for env\.kwargs\.slippery"):
        Composer([tmp_path])
    with pytest.raises(UserError, match=r"is ambiguous for env\.kwargs\.slippery"):
        spec(*GYM, f"env.kwargs.slippery={value}")


@pytest.mark.parametrize("bonus", [{3: 5, 10: 7}, {"3": 5, 3: 6, 0.5: {True: 1}}, {"3": 5}])
def test_keys_keep_their_type_on_every_route(tmp_path, bonus):
    (job,) = expanded(*GYM, as_override("env.kwargs.bonus", bonus)).jobs
    partial = write(tmp_path / "a.yaml", to_yaml({"env": {"kwargs": {"bonus": bonus}}}))
    whole = write(tmp_path / "b.yaml", config_text(job.spec))
    routes = [job.overrides, [*GYM, f"+experiment={partial}"], [f"+experiment={whole}"]]
    for found in (job.spec, job.spec.replace(seed=1), *(spec(*route) for route in routes)):
        assert found.env.kwargs == {"bonus": bonus}
    assert unflatten(flatten(job.spec.tree)) == job.spec.tree


def test_a_dotted_key_reaches_a_number_key():
    found = spec(*GYM, "env.kwargs.bonus={3:5,10:7}", "env.kwargs.bonus.3=1")
    assert found.env.kwargs == {"bonus": {3: 1, 10: 7}}


def test_a_tilde_removes_a_key():
    assert spec("env=tabular", "~env.kwargs.horizon").env.kwargs == {}
    assert spec("env=cartpole", "~optimizer.max_grad_norm=0.5").optimizer.max_grad_norm is None
    assert "skip" not in spec("~loss.skip").loss.settings
    (job,) = expanded("env=tabular", "~env.kwargs").jobs
    assert job.overrides == ("env=tabular", "~env.kwargs")
    with pytest.raises(UserError, match=r"the value of loss\.margin is 0\.5"):
        spec("~loss.margin=2")


def test_what_cfg_prints_is_resolved_and_can_be_used_as_a_file(here, capsys):
    main(["train", "--cfg", "job", "--resolve", "critic.width=${policy.width}", "policy.width=7"])
    write(here / "printed.yaml", capsys.readouterr().out)
    assert spec("+experiment=printed.yaml") == spec("critic.width=7", "policy.width=7")


def test_a_users_estimator_has_its_own_settings_and_none_of_ours(tmp_path):
    write(tmp_path / "advantage/plain.yaml", "_target_: mine.plain\nhorizon: 3\nmode: mean\n")
    write(tmp_path / "advantage/mixed.yaml", "_target_: mine.mixed\nlambda: 2.5\n")
    write(tmp_path / "advantage/mild.yaml", "name: gae\n")
    composer = Composer([tmp_path])
    for env in ("rocket_car", "cartpole"):
        plain = composer.spec([f"env={env}", "advantage=plain"]).advantage
        assert (plain.name, plain.target) == ("plain", "mine.plain")
        assert (plain.settings, plain.numbers) == ({"horizon": 3, "mode": "mean"}, {"horizon": 3})
        mixed = composer.spec([f"env={env}", "advantage=mixed"]).advantage
        assert mixed.settings == {"lambda": 2.5}
    file = write(tmp_path / "mine.yaml", "advantage: {lambda: 3}\n")
    assert (
        composer.spec(["advantage=mixed", f"+experiment={file}"]).advantage.numbers["lambda"] == 3
    )
    assert composer.spec(["advantage=mild"]).advantage.target == "statewise.advantages.gae"
    jobs = expanded("advantage=plain", "advantage.horizon=1,2", composer=composer).jobs
    assert len({job.spec.shape for job in jobs}) == 1
    assert (
        len({job.spec.shape for job in expanded("advantage=n_step", "advantage.n=1,2").jobs}) == 2
    )


def test_a_losss_state_is_no_setting_and_can_be_set():
    loss = spec("+loss.state={beta:1,history:[0,0]}", "loss.state.beta=0.5").loss
    assert loss.state == {"beta": 0.5, "history": [0, 0]}
    assert "state" not in loss.settings
    with pytest.raises(UserError, match=r"loss\.state\.beta=high"):
        spec("+loss.state.beta=high")


def test_callbacks_are_part_of_the_setting_and_loggers_are_not(tmp_path):
    file = write(tmp_path / "mine.yaml", "callbacks: {stop: {_target_: a.Stop, patience: 1}}\n")
    typed = spec("+callbacks.stop={_target_: a.Stop}", "+callbacks.stop.patience=2")
    assert typed.callbacks == {"stop": {"_target_": "a.Stop", "patience": 2}}
    assert spec(f"+experiment={file}", "callbacks.stop.patience=2") == typed
    assert spec(f"+experiment={file}", "~callbacks.stop") == spec()
    assert not same_setting(typed.tree, spec().tree)

    write(tmp_path / "logger/mine.yaml", "_target_: a.Logger\n")
    logged = Composer([tmp_path]).spec(["logger=mine", "logger.name=x"])
    assert (logged.logger, spec().logger) == ({"_target_": "a.Logger", "name": "x"}, None)
    assert same_setting(logged.tree, spec().tree)
    whole = write(tmp_path / "whole.yaml", config_text(logged))
    assert "TensorBoard" in spec(f"+experiment={whole}", "logger=tensorboard").logger["_target_"]


def test_seeds_share_a_setting_even_when_a_key_follows_the_seed(tmp_path):
    first, second = (x.spec for x in expanded(*GYM, "env.kwargs.seed=${seed}", "seed=0,1").jobs)
    assert (first.env.kwargs, second.env.kwargs) == ({"seed": 0}, {"seed": 1})
    assert same_setting(first.tree, second.tree)
    assert not same_setting(first.tree, spec(*GYM, "env.kwargs.seed=0").tree)
    stored = f"+experiment={write(tmp_path / 'a.yaml', config_text(first))}"
    assert spec(stored, "seed=1") == second
    for override in ("env.kwargs.seed=7", "env.kwargs={seed:7}"):
        assert spec(stored, "seed=1", override).env.kwargs == {"seed": 7}


def test_what_counts_as_the_same_setting():
    def key(*overrides):
        return setting_key(spec(*overrides).tree)

    assert key("loss.margin=1") == key("loss.margin=1.0", "seed=3", "workers=2", "output_dir=x")
    assert len({key(f"env.kwargs.a={x}") for x in ("1", "true", "'1'", "[1]", "null")}) == 5
    extended = "earlier_budgets=[{generations:9,until:9}]"
    assert key(extended) == key()
    for change in ("schedule.lr=0", "schedule.margin=0", "loss._target_=mine.loss"):
        assert key(extended, change) != key(change)


def test_an_extension_matters_to_just_the_bundled_objectives_that_ask_for_progress():
    flat = spec().flat
    for name, function in inspect.getmembers(objectives, inspect.isfunction):
        asks = "progress" in inspect.signature(function).parameters
        assert follows_progress(flat | {"loss._target_": f"statewise.objectives.{name}"}) == asks


@settings(max_examples=50, derandomize=True, deadline=None)
@given(st.dictionaries(st.sampled_from("ab1") | st.integers(), st.integers(-9, 9)), st.randoms())
def test_a_key_does_not_depend_on_order_or_on_spelling(mapping, random):
    shuffled = {key: float(mapping[key]) for key in random.sample(list(mapping), len(mapping))}
    assert key_of({"a": mapping, "b": 1}) == key_of({"b": 1, "a": shuffled})
    assert key_of({"a": mapping}) != key_of({"a": mapping | {"more": 0}})


def test_a_stored_config_that_lacks_a_key_is_damaged(tmp_path):
    text = config_text(spec())
    for line in ("  scale_actions: true\n", "  wrappers: []\n", "init_from: null\n"):
        with pytest.raises(UserError, match=r"is damaged: \S+ is missing"):
            spec(f"+experiment={write(tmp_path / 'a.yaml', text.replace(line, '', 1))}")


def test_train_imports_from_the_current_folder(here):
    write(
        here / "beside.py", "def loss(log_pi, log_mu, advantage):\n    return -advantage * log_pi\n"
    )
    (run,) = train("out", *CAR, "loss=impala", "loss._target_=beside.loss", "generations=1")
    assert run.result()["status"] == "finished"
    assert run.spec().loss.digest
