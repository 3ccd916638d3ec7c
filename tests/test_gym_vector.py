"""One run's copies of a Gymnasium environment, with the traits that the checks find."""

import random
from contextlib import closing

import gymnasium
import numpy as np
import psutil
import pytest
import torch
from matplotlib import RcParams

import toys
from statewise.envs.gym_vector import SEEDS, GymVectorEnv
from statewise.envs.observations import observation_writer
from statewise.envs.remote import homes_of
from statewise.envs.snapshot import differences, instance_state
from statewise.envs.traits import Traits
from statewise.errors import EnvError, RunError, UserError
from statewise.networks.spaces import Layout
from statewise.runs.plan import Planner
from support import spec


def quirk(name, *overrides):
    return spec("env=gym", f"env.id=quirks:{name}-v0", "loss=ppo", *overrides)


class Maker:
    """Checks an environment once, and then makes vector environments of it."""

    def __init__(self, settings):
        self.env, self.findings = settings.env, Planner(1).check(settings)
        self.traits = self.findings.traits

    def __call__(self, copies=3, seed=0, cores=1):
        envs = GymVectorEnv(self.env, self.findings.layout, copies, self.traits, seed, cores)
        envs.rng = np.random.default_rng(seed)
        envs.start(envs.rng)
        return envs


def play(envs, steps):
    """[steps, copies, the observation, the next observation and the reward]"""
    rows = []
    for _ in range(steps):
        envs.step()
        rows.append(np.column_stack([envs.observation, envs.next_observation, envs.reward]))
    return np.array(rows)


def returns(envs):
    return play(envs, 6)[..., -1].sum(0).tolist()


def evaluate(envs):
    envs.start_evaluation(0, range(envs.copies))
    return returns(envs)


def resumed(make, envs):
    other = make(envs.copies)
    other.rng.bit_generator.state = envs.rng.bit_generator.state
    return other, other.restore(envs.save(), envs.observation)


def test_an_episode_restarts_in_the_step_that_ends_it_and_arrays_stay_in_place():
    envs = Maker(quirk("Six"))(2)
    names = ("action", "observation", "next_observation", "reward", "terminated", "truncated")
    arrays = [getattr(envs, name) for name in names]
    envs.action[1] = 1
    assert play(envs, 6)[-2:, 0].tolist() == [[5, 5, 1], [0, 6, 1]]
    assert (envs.terminated.tolist(), envs.truncated.tolist()) == ([0, 0], [1, 1])
    assert envs.take_infos() == [{"is_success": 0, "tick": 6}, {"is_success": 1, "tick": 6}]
    assert (envs.take_infos(), envs.take_unshaped_returns()) == ([], None)
    envs.start_evaluation(0, range(1))
    assert play(envs, 8)[..., -1].sum(0).tolist() == [6, 0]
    assert envs.terminated.tolist() == [1, 1]
    for name, array in zip(names, arrays, strict=True):
        assert getattr(envs, name) is array
        assert array.flags.c_contiguous


def test_a_well_behaved_environment_is_played_with_the_seeds_of_format_1():
    make = Maker(spec("env=gym", "env.id=CartPole-v1"))
    assert make.traits == Maker(quirk("Six")).traits == Traits()
    envs, plain, rng = make(2), gymnasium.make("CartPole-v1"), np.random.default_rng(0)
    for row in envs.observation:
        assert (row == plain.reset(seed=int(rng.integers(SEEDS)))[0]).all()
    envs.start_evaluation(7, range(4, 6))
    seed = SEEDS + int(np.random.default_rng([7, 5]).integers(SEEDS))
    assert (envs.observation[1] == plain.reset(seed=seed)[0]).all()


@pytest.mark.parametrize("space", [toys.NESTED, *toys.NESTED.values(), toys.Offset.action_space])
def test_observations_are_flattened_as_gymnasium_does(space):
    layout = Layout.of(space, toys.SPACES["discrete"])
    row = np.ones(layout.features, np.float32)
    space.seed(0)
    for sample in (space.sample() for _ in range(20)):
        observation_writer(layout)(row, sample)
        assert (row == gymnasium.spaces.flatten(space, sample)).all()


def test_each_copy_has_its_own_arguments_and_so_has_each_wrapper():
    wrapper = "env.wrappers=[{_target_:quirks.Jitter,scales:[0.5]}]"
    make = Maker(quirk("Consumes", "env.kwargs.options.wages=[1,5]", wrapper))
    assert returns(make()) == [30, 30, 30]
    assert make.findings.wrapper_kinds == ["observation"]


def test_the_unshaped_return_is_what_the_environment_paid_beneath_the_wrappers():
    make = Maker(
        quirk("Six", "env.wrappers=[{_target_:gymnasium.wrappers.ClipReward,max_reward:0.5}]")
    )
    envs = make(2)
    assert returns(envs) == [3, 3]
    play(envs, 2)
    assert (envs.take_unshaped_returns(), envs.unfinished_unshaped_returns()) == ([6, 6], [2, 2])
    assert make.findings.wrapper_kinds == ["reward"]


@pytest.mark.parametrize("source", ["numpy", "random", "torch", "space"])
def test_global_generators_are_each_runs_own_and_resume_exactly(source):
    make = Maker(quirk("Dice", f"env.kwargs.source={source}"))
    assert not make.traits.own_process
    envs, evaluation = make(), make()
    first, score = play(envs, 9), evaluate(evaluation)
    np.random.seed(1), random.seed(1), torch.manual_seed(1)
    assert (play(make(), 9) == first).all()
    assert np.random.random() == np.random.RandomState(1).random()  # The caller's is untouched.
    assert (play(make(seed=16), 9) != first).all()
    assert len(set(first[0, :, 0])) == 3
    other, restarted = resumed(make, envs)
    assert evaluate(evaluation) == score
    if source != "space":  # Evaluation's episodes have fixed seeds, but these draws are the run's.
        another = make(seed=16)
        evaluate(another)
        assert (another.observation != evaluation.observation).all()
    assert (restarted, other.notes) == ([], [])
    assert (play(other, 9) == play(envs, 9)).all()


def test_a_rare_draw_is_found_in_the_source():
    assert Maker(quirk("Jackpot")).traits == Traits(generators=["numpy"])


@pytest.mark.parametrize("limit", [2**31, 2**16])
def test_seeds_fit_the_simulator_and_evaluation_keeps_its_own(limit):
    envs = Maker(quirk("SmallSeeds", f"env.kwargs.limit={limit}"))(20)
    assert (set(returns(envs)), set(evaluate(envs))) == ({0}, {6})


@pytest.mark.parametrize(
    ("name", "overrides", "paid"),
    [
        ("Engine", [], 21),
        ("Native", [], 21),
        ("Licensed", [], 6),
        ("Licensed", ["env.kwargs.crash=true"], 6),
    ],
)
def test_a_simulator_that_owns_its_process_gets_one_for_each_copy(name, overrides, paid):
    make = Maker(quirk(name, *overrides))
    with closing(make(2)) as envs:
        assert returns(envs) == [paid, paid]
        assert envs.take_infos()[0] == {"is_success": 0, "tick": 6}
        play(envs, 2)
        other, restarted = resumed(make, envs)
        with closing(other):
            assert (restarted, other.notes) == ([], [])
            assert evaluate(other) == evaluate(other) == [paid, paid]


def test_slow_copies_step_on_several_cores_with_the_same_bits():
    make = Maker(quirk("Slow", "env.wrappers=[quirks.FadingBonus]"))
    records = []
    for cores, processes in ((1, 0), (3, 2)):
        before = len(psutil.Process().children())
        with closing(make(5, cores=cores)) as envs:
            assert len(psutil.Process().children()) - before == processes
            envs.action[::2] = 1
            record = [play(envs, 9).tolist(), envs.take_infos(), envs.take_unshaped_returns()]
            record += [envs.restore(envs.save(), envs.observation), play(envs, 2).tolist()]
            records.append([*record, evaluate(envs), evaluate(envs)])
        assert len(psutil.Process().children()) == before
    assert records[0] == records[1]
    assert homes_of(Traits(step_seconds=20e-6), copies=16, cores=8) == [None] * 16
    assert homes_of(Traits(step_seconds=0.01), copies=5, cores=3) == [None, None, 0, 0, 1]


@pytest.mark.parametrize("every", [2, 200])  # The checks play too little to see the second change.
def test_state_that_outlives_an_episode_reaches_no_later_evaluation_and_a_resume_says_so(every):
    make = Maker(quirk("Levels", f"env.kwargs.every={every}"))
    evaluation = GymVectorEnv(make.env, make.findings.layout, 1, make.traits)
    assert {evaluate(evaluation)[0] for _ in range(every + 1)} == {6}
    envs = make()
    play(envs, 20)
    (note,) = resumed(make, envs)[0].notes
    assert "may not be exact" in note
    assert "Levels.episodes" in note


def test_episodes_that_do_not_repeat_restart_with_a_note():
    make = Maker(spec("env=gym", "env.id=toys:Unseeded-v0"))
    envs = make()
    play(envs, 2)
    other, restarted = resumed(make, envs)
    assert restarted == [0, 1, 2]
    assert "not exact" in other.notes[0]


@pytest.mark.parametrize("env", ["lunar_lander", "hopper"])
def test_episodes_of_format_1_are_restored(env):
    make = Maker(spec(f"env={env}"))
    envs = make(2)
    envs.action[...] = 1
    play(envs, 70)
    saved = envs.save()
    del saved["states"]
    saved["actions"] = [np.array(x.tolist(), np.float32) for x in saved["actions"]]
    other = make(2)
    assert other.restore(saved, envs.observation) == []
    other.action[...] = 1
    assert (play(other, 1) == play(envs, 1)).all()


@pytest.mark.parametrize(
    "wrapper",
    [
        "gymnasium.wrappers.NormalizeReward",
        "gymnasium.wrappers.NormalizeObservation",
        "quirks.RunningMean",
    ],
)
def test_a_wrapper_that_keeps_statistics_is_refused(wrapper):
    with pytest.raises(UserError, match=rf"{wrapper.split('.')[-1]} keeps.*normalize\.rewards"):
        Maker(quirk("Six", f"env.wrappers=[{wrapper}]"))


def test_a_reward_wrapper_may_keep_state_only_where_the_score_is_taken_beneath_it():
    envs = Maker(quirk("Six", "env.wrappers=[quirks.FadingBonus]"))(1)
    assert returns(envs)[0] > 11
    assert envs.take_unshaped_returns() == [6]
    with pytest.raises(UserError, match="FadingBonus keeps statistics"):
        Maker(quirk("Faded"))


@pytest.mark.parametrize("own_process", [False, True])
@pytest.mark.parametrize(
    ("name", "setting", "words"),
    [
        ("Mishap", "kind=not_a_number", "reward was a NaN or an infinity at step 2 "),
        ("Mishap", "kind=infinite", "observation was a NaN or an infinity at step 2 "),
        ("Mishap", "kind=long", "2 features.* has 1, at step 2 "),
        ("Mishap", "kind=exit", r"sys.exit\(0\) \(quirks.py, line \d+\),? at step 2 "),
        ("Mishap", "kind=missing_file", "FileNotFoundError.*no-such-level.* at step 2 "),
        ("Strays", "value=0", r"observation\['cell'\] 0, .*outside.* 1 to 3, at step 3 "),
        ("Strays", "value=1.5", "1.5, .*outside"),
    ],
)
def test_a_fault_names_its_cause_and_its_step(name, setting, words, own_process):
    settings = quirk(name, f"env.kwargs.{setting}").env
    plain = gymnasium.make(settings.id, **settings.kwargs)
    layout = Layout.of(plain.observation_space, plain.action_space)
    with closing(GymVectorEnv(settings, layout, 1, Traits(own_process=own_process))) as envs:
        envs.start(np.random.default_rng(0))
        with pytest.raises(EnvError, match=words):
            play(envs, 6)


def test_an_action_that_is_not_finite_never_reaches_the_environment():
    envs = Maker(spec("env=gym", "env.id=Pendulum-v1"))()
    envs.action[1] = np.nan
    with pytest.raises(RunError, match="Training diverged"):
        envs.step()


def test_a_wrapper_that_warms_up_is_refused():
    with pytest.raises(UserError, match="WarmUp keeps statistics"):
        Maker(quirk("Six", "env.wrappers=[quirks.WarmUp]"))


def test_a_dict_with_views_of_its_own_can_be_looked_at():
    env = toys.Toy()
    env.style = RcParams({"font.size": 9})
    before = instance_state(env)
    env.style["font.size"] = 10
    assert differences(before, instance_state(env)) == ["Toy.style"]
