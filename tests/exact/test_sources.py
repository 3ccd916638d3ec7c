"""Reading MDP and LQR files, and what is said about faulty ones."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

from statewise.errors import UserError
from statewise.exact import sources, toy_text
from statewise.exact.sources import load
from statewise.exact.summary import summarize

ROOT = Path(__file__).parents[2]
MDP = {
    "transitions": [[[0.5, 0.5], [0, 1]], [[1, 0], [0.25, 0.75]]],
    "rewards": [[1, 0.001], [0, 2]],
    "initial": [1, 0],
}
LQR = {"A": [[1]], "B": [[1]], "Q": [[1]], "R": [[1]], "initial_second_moment": [[1]]}
YAML = """
gamma: 0.5
mdp:
  transitions: [[[0.5, 0.5], [0, 1]], [[1, 0], [0.25, 0.75]]]
  rewards: [[1, 0.001], [0, 2]]
  initial: [1, 0]
"""


@pytest.fixture
def read(tmp_path):
    def read(contents, name="case.json"):
        text = contents if isinstance(contents, str) else json.dumps(contents)
        (tmp_path / name).write_bytes(text.encode())
        return load(str(tmp_path / name))

    return read


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.yaml", YAML),
        ("a.YML", "\ufeff" + YAML.replace("\n", "\r\n\r\n")),
        ("a.yaml", YAML.replace("0.001", "1e-3").replace("0.25", "1/4").replace("0.75", "'.75'")),
        ("a.yaml", YAML.upper() + "Criterion: Discounted\nlogits: null\n"),
        ("a:b.JSON", "\ufeff" + json.dumps({"gamma": 0.5, **MDP}, indent="\t")),
        ("a.json", json.dumps({"cases": [{"gamma": 0.5, "mdp": MDP, "expected": [1]}]})),
    ],
)
def test_spellings_of_one_file_agree(read, name, text):
    expected = summarize(read({"gamma": 0.5, "mdp": MDP}))
    np.testing.assert_equal(summarize(read(text, name)), expected)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            {"transitions": [[[0.5, 0.4], [0, 1]], [[1, 0], [0.5, 0.75]]]},
            "state 0, action 0 sums to 0.9; state 1, action 1 sums to 1.25",
        ),
        ({"transitions": [[[1, 0], [0, 1]], [[1], [0, 1]]]}, "state 1, action 0 has 1 entry"),
        ({"transitions": [[[1, 0], [0, 1]], [[1, 0]]]}, "state 1 has 1 entry"),
        ({"transitions": [[[1, 0], 7], [[1, 0], [0, 1]]]}, "state 0, action 1 is 7, not a list"),
        ({"transitions": [[[2, -1], [0, 1]], [[1, 0], [0, 1]]]}, "action 0, next state 1"),
        ({"transitions": []}, "transitions should be a list of rows"),
        ({"transitions": [[[1]]] * 5001}, "5,001 states and 1 actions are too many"),
        ({"rewards": [[1, 0], [0, 2, 3]]}, "2 states x 2 actions, but state 1 has 3 entries"),
        ({"rewards": [[1, "0,5"], [0, 2]]}, "rewards at state 0, action 1 is '0,5'"),
        ({"rewards": [[1, 0], [True, 2]]}, "rewards at state 1, action 0 is True"),
        ({"rewards": [[1, 0], [0, np.nan]]}, "rewards at state 1, action 1 is nan"),
        ({"rewards": [[10**400, 0], [0, 2]]}, "rewards at state 0, action 0"),
        ({"rewards": None}, "mdp lacks rewards"),
        ({"initial": [1, 1]}, "initial should sum to 1 over the states, but it sums to 2"),
        ({"terminal": [2]}, "terminal lists state 2, but the states are 0 to 1"),
        ({"terminal": [False, True]}, "the list of terminal states"),
        ({"terminal": [1, 1]}, "lists state 1 twice"),
        ({"terminal": [0]}, "starts in terminal state 0"),
        ({"terminals": [1]}, "Did you mean 'terminal'?"),
    ],
)
def test_a_faulty_table_is_located(read, change, message):
    with pytest.raises(UserError, match=f"case.json: .*{re.escape(message)}"):
        read({"mdp": MDP | change})


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        ("", "line 1, column 1: not valid JSON"),
        ("[" * 100_000, "nested too deeply"),
        ('{"gamma": 0.5, "gamma": 0.9}', "'gamma' appears twice"),
        ([1, 2], "should be a mapping"),
        ({"mdp": MDP, "gamma": 1}, "gamma=1 is not valid"),
        ({"mdp": MDP, "temperature": -1}, "temperature=-1 is not valid"),
        ({"mdp": MDP, "criterion": "avrage"}, "Did you mean 'average'?"),
        ({"mdp": MDP, "logits": [[0, 0]]}, "logits should be 2 states x 2 actions"),
        (LQR | {"Q": [[-1]]}, "Q should be positive semidefinite"),
        (LQR | {"K": [[1, 2]]}, "K should be 1 row x 1 column"),
        (LQR | {"K": [[-1]]}, "spectral radius 2,"),
        (LQR | {"A": [[2]], "B": [[0]]}, "no stable optimal gain"),
    ],
    ids=range(12),
)
def test_a_faulty_file_gets_a_message(read, contents, message):
    with pytest.raises(UserError, match=re.escape(message)):
        summarize(read(contents))


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("random:5001x1", "The limit is 5,000 states"),
        ("random:2300x10", "50,000,000 transition probabilities"),
        ("random:0x2", "at least one state"),
        ("random:big", "write random:STATESxACTIONS"),
        ("FrozenLake-v0", "Did you mean 'FrozenLake-v1'?"),
        ("CartPole-v1", "has no transition table"),
        ("x" * 5000, "is not a file"),
        (f"{ROOT}/tests/data/lqr.json", "NAME for one of scalar, double_integrator"),
        (f"{ROOT}/tests/data/lqr.json:scaler", "Did you mean 'scalar'?"),
    ],
    ids=range(9),
)
def test_a_faulty_name_gets_a_message(source, message):
    with pytest.raises(UserError, match=re.escape(message)):
        load(source)


def test_an_oversized_json_file_is_refused_before_it_is_parsed(read, monkeypatch):
    monkeypatch.setattr(sources, "MAX_ENTRIES", 100)
    with pytest.raises(UserError, match="holds about 200 numbers"):
        read("[" + "0," * 200)


def test_rewards_may_depend_on_the_next_state(read):
    mdp = read(MDP | {"rewards": [[[4, -2], [0, 3]], [[0, 0], [0, 0]]]}).mdp
    assert mdp.rewards[0].tolist() == [1, 3]
    assert mdp.outcomes.reward[0, 0].tolist() == [4, -2]


def test_a_final_move_into_a_state_that_episodes_pass_through_gets_its_own_end():
    table = {0: {0: [(1.0, 1, 1, False)]}, 1: {0: [(1.0, 0, 2, True)]}}
    mdp = toy_text.from_table(table, np.array([1.0, 0.0]))
    assert mdp.terminal.tolist() == [False, False, True]
    assert mdp.transitions[:, 0].argmax(-1).tolist() == [1, 2, 2]


def test_the_built_in_dropped_gamma_example_is_the_reference_one():
    reference = load(f"{ROOT}/tests/data/tabular.json:dropped_gamma_worst_policy")
    np.testing.assert_equal(summarize(load("Dropped-Gamma")), summarize(reference))


@pytest.mark.parametrize("name", ["corridor.json", "machine_repair.yaml", "noisy_integrator.yaml"])
def test_each_example_leaves_room_to_improve(name):
    found = summarize(load(str(ROOT / "examples" / name)))
    assert found["objective"] < found["optimal_objective"]
