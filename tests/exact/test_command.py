"""`statewise exact`, as a user types it."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from statewise.cli.main import main

ROOT = Path(__file__).parents[2]


@pytest.fixture
def exact(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)

    def exact(line, *more):
        main(["exact", *line.split(), *map(str, more)])
        printed = capsys.readouterr().out
        return json.loads(printed) if "--json" in line else printed

    return exact


def test_evaluate_prints_the_reference_keys(exact):
    file = ROOT / "tests" / "data" / "tabular.json"
    case = json.loads(file.read_text())["cases"][0]
    assert exact("evaluate --json", f"{file}:{case['name']}") == case["expected"]


def test_evaluate_takes_a_criterion_and_shortens_large_tables(exact):
    assert "0.8235294118" in exact("evaluate frozenlake-v1 --criterion Total")
    assert "79 more states" in exact("evaluate random:100x3")
    assert "more states" not in exact("evaluate random:100x3 --all")
    assert "1.818682279" in exact("evaluate double_integrator")
    found = exact("evaluate random --temperature 1e-1 --soft --json")
    assert found["soft_optimal_objective"] > found["optimal_objective"]


def test_evaluate_loads_no_heavy_library():
    script = (
        "import sys; from statewise.cli.main import main; main(['exact', 'evaluate', 'random']); "
        "sys.exit(', '.join({'torch', 'lightning', 'matplotlib', 'hydra'} & set(sys.modules)) or 0)"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


def test_a_users_loss_is_run_and_its_counterexample_repeats(exact):
    Path("conf/loss").mkdir(parents=True)
    Path("conf/loss/contrary.yaml").write_text("_target_: contrary_loss.loss\nscale: 1.0\n")
    Path("contrary_loss.py").write_text(
        "def loss(log_pi, log_mu, advantage, scale):\n    return -scale * advantage * log_pi\n"
    )
    options = "loss=contrary --config-dir conf --steps 2 --search 1 --no-plot --json"
    assert exact(f"improve random {options}")["counterexample"] is None
    found = exact(f"improve random {options} loss.scale=-1")["counterexample"]
    assert Path(found["file"]).parents[1] == Path("outputs/exact")
    again = exact(f"improve {found['file']} {options} loss.scale=-1")
    assert again["steps"][0]["worse"] == [0]
    assert again["values"][1][0] - again["values"][0][0] == pytest.approx(found["change"][0])


def test_improve_names_breaches_and_plots_to_a_new_folder(exact):
    printed = exact("improve skewed_bandit loss=hinge advantage=td --episodes 500 --search 0")
    assert "fails at state 0 action 0, state 0 action 1" in printed
    (plot,) = Path("outputs/exact").glob("*/improve.png")
    assert plot.read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("update", ["greedy", "mixture", "epsilon-greedy", "quadratic"])
def test_each_of_remark_1s_updates_runs(exact, update):
    printed = exact(f"improve FrozenLake-v1 --update {update} --steps 3 --search 0 --no-plot")
    assert "Certified: 3 of 3 steps. No state got worse." in printed


def test_gradients_shows_the_worst_policy_and_both_sides_of_invariance(exact):
    found = exact("gradients dropped_gamma --plot new/gradients.svg --json")
    worst = found["worst_shared_objective"]
    assert found["ascent"]["biased, shared logits"] == pytest.approx(worst, abs=1e-3)
    assert [found["invariance"][kind]["holds"] for kind in ("free", "shared")] == [True, False]
    assert "<svg" in Path("new/gradients.svg").read_text()


def test_a_users_text_stays_text(exact):
    name = r"[/red] $\oops$ :smile:"
    data = json.loads((ROOT / "examples" / "corridor.json").read_text()) | {"name": name}
    Path("odd.json").write_text(json.dumps(data))
    printed = exact("labels odd.json --errors 0,1 --critics 2 --plot labels.svg")
    assert name in printed
    assert "td_guaranteed" in printed
    assert name in Path("labels.svg").read_text()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("evalute random", "Did you mean 'evaluate'?"),
        ("evaluate", "required: FILE"),
        ("evaluate random --gamma 1", "gamma=1 is not valid"),
        ("evaluate random --gamma .9 --criterion average", "--gamma has no meaning"),
        ("evaluate random --criterion total", "reached from states 0, 1, 2"),
        ("improve random loss=dpg", "cannot update a table"),
        ("improve random loss=hinj", "Did you mean 'hinge'?"),
        ("improve random gamma=0.5", "'gamma=0.5' is not a loss="),
        ("improve random loss=hinge --update greedy", "takes no loss"),
        ("improve random --alpha 0.5", "--alpha applies only to --update mixture"),
        ("improve random advantage=gae", "unless --episodes"),
        ("improve random --steps 1.5", "should be a whole number"),
        ("improve random --plot a.txt", "ending in .png"),
        ("improve double_integrator", "a finite MDP is needed"),
        ("gradients random --gammas 0.5,1", "from 0 to below 1"),
        ("gradients random --episodes 1e5", "the limit is 5,000,000 steps"),
        ("labels random --errors nan", "should be a number"),
    ],
)
def test_bad_options_get_one_message(exact, capsys, line, message):
    with pytest.raises(SystemExit, match="2"):
        exact(line)
    assert message in capsys.readouterr().err
    assert not Path("outputs").exists()
