"""Studies: fair tuning, confirmation on unseen seeds, and continuing after a kill."""

import json
import os
import random
import signal
import time

import numpy as np
import optuna
import pytest

import statewise
from statewise.cli.main import main
from statewise.config.overrides import parse
from statewise.runs.folder import RunFolder, runs_below
from statewise.study.definition import from_file, from_overrides
from statewise.study.trials import Trials
from support import CAR, COMPOSER, ROOT, Command, eventually, outcome, train

STUDY = """\
study: {trials: 6, tune_seeds: 2, confirm_seeds: 4, batch: 3}
common:
  env: rocket_car
  optimizer.lr: tag(log, interval(1e-4, 1e-2))
variants:
  <script>:
    loss: hinge
    loss.margin: interval(0.05, 2)
  =1+1:
    loss: impala
    gamma: choice(0.9, 0.99)
  fixed:
    optimizer.lr: 1e-3
"""


def sweep(folder, *overrides, text=STUDY):
    (file := folder.parent / "a study.yaml").write_text(text)
    return ["sweep", str(file), *CAR, f"output_dir={folder}", *overrides]


def summary(folder):
    return json.loads((folder / "summary.json").read_text())


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("study") / "why? 100% é"
    main(sweep(folder, "workers=0"))
    return folder


def test_tuned_variants_get_equal_budgets_and_halving_stops_the_weak(finished):
    variants, runs = summary(finished)["variants"], statewise.load_runs(finished)
    assert [len(variant["trials"]) for variant in variants.values()] == [6, 6, 0]
    for name in ("<script>", "=1+1"):
        tuning = runs[(runs["labels.variant"] == name) & (runs["labels.phase"] == "tune")]
        assert sorted(tuning.env_steps // 400) == [1] * 4 + [2] * 4 + [4] * 4
        assert tuning.status.value_counts().to_dict() == {"pruned": 8, "finished": 4}
        means = tuning[tuning.status == "finished"].groupby("labels.trial").score.mean()
        assert variants[name]["best_trial"] == means.idxmax()
    first_rung = {}
    for run in runs_below(finished / "tune"):
        if (labels := run.config()["labels"])["variant"] == "=1+1" and labels["trial"] < 3:
            first_rung.setdefault(labels["trial"], []).append(run.result())
    worst = min(first_rung.values(), key=lambda results: sum(x["scores"]["1"] for x in results))
    assert [result["generation"] for result in worst] == [1, 1]


def test_only_unseen_seeds_and_episodes_reach_the_verdict(finished):
    for variant in summary(finished)["variants"].values():
        runs = [RunFolder(finished / path) for path in variant["runs"]]
        assert [run.spec().seed for run in runs] == variant["confirm_seeds"]
        assert not set(variant["confirm_seeds"]) & set(variant["tune_seeds"])
        assert variant["scores"] == [run.result()["score"] for run in runs]
        assert variant["interval"][0] <= variant["iqm"] <= variant["interval"][1]
        assert {run.spec().eval.seed for run in runs} == {1}
        assert variant["params"].items() <= runs[0].spec().flat.items()
    assert {run.spec().eval.seed for run in runs_below(finished / "tune")} == {0}
    assert "<script>" not in (finished / "report.html").read_text()


def test_train_takes_a_winner_as_it_is(finished, tmp_path):
    (run,) = train(tmp_path, f"+experiment={finished / 'winners/script.yaml'}", "seed=1000")
    assert outcome(run) == outcome(
        RunFolder(finished / summary(finished)["variants"]["<script>"]["runs"][0])
    )


def test_optuna_reads_the_database(finished, monkeypatch):
    monkeypatch.chdir(finished)
    study = optuna.load_study(study_name="<script>", storage="sqlite:///study.db")
    assert study.best_params == summary(finished)["variants"]["<script>"]["params"]
    assert all(trial.intermediate_values and trial.datetime_start for trial in study.trials)


def test_a_study_killed_at_five_random_moments_ends_the_same(finished, tmp_path):
    folder, rng = tmp_path / "out", random.Random(0)
    for reached in sorted(rng.sample(range(1, 37), 5)):
        command = Command(*sweep(folder, "workers=2"))
        eventually(lambda: sum(x.last_generation() > 0 for x in runs_below(folder)) >= reached)  # noqa: B023
        time.sleep(rng.uniform(0, 0.3))
        os.kill(command.pid, signal.SIGKILL)
        command.wait()
    Command(*sweep(folder, "workers=2")).succeed()
    assert (folder / "summary.json").read_bytes() == (finished / "summary.json").read_bytes()
    assert len(runs_below(folder)) == len(runs_below(finished))


@pytest.mark.parametrize(("method", "call"), [("add_trial", 8), ("tell", 2)])
def test_a_study_stopped_while_it_writes_its_trials_ends_the_same(
    finished, tmp_path, monkeypatch, method, call
):
    original, calls = getattr(optuna.Study, method), []

    def stopping(study, *arguments):
        calls.extend([1] * isinstance(study._storage, optuna.storages._CachedStorage))
        if len(calls) == call:
            raise KeyboardInterrupt
        return original(study, *arguments)

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(optuna.Study, method, stopping)
        main(sweep(tmp_path / "out", "workers=0"))
    main(sweep(tmp_path / "out", "workers=0"))
    assert summary(tmp_path / "out") == summary(finished)


def test_more_trials_extend_a_study_and_other_changes_are_refused(finished, tmp_path, capsys):
    folder = tmp_path / "out"
    main(sweep(folder, "workers=0", "study.trials=3"))
    main(sweep(folder, "workers=0"))
    assert summary(folder) == summary(finished)
    for arguments, words in [
        (lambda: sweep(folder, text=STUDY.replace("0.05, 2", "0.05, 3")), "for loss.margin"),
        (lambda: sweep(folder, "study.trials=5"), "study.trials=6"),
        (lambda: sweep(folder, "policy.width=9"), "policy.width=8"),
        (lambda: ["train", *CAR, f"output_dir={folder}"], "holds a study"),
    ]:
        with pytest.raises(SystemExit):
            main(arguments())
        assert words in capsys.readouterr().err


def test_a_diverged_trial_is_failed_and_cannot_win(tmp_path):
    brittle = [
        "loss=spo",
        "loss._target_=toys.brittle",
        "study.tune_seeds=1",
        "study.confirm_seeds=1",
    ]
    train(tmp_path / "some", *CAR, *brittle, "loss.margin=choice(0.1,0.2,2,0.3)", "study.trials=4")
    (variant,) = summary(tmp_path / "some")["variants"].values()
    failed = [trial["params"] for trial in variant["trials"] if trial["state"] == "failed"]
    assert failed == [{"loss.margin": 2}]
    assert variant["params"]["loss.margin"] < 1
    with pytest.raises(statewise.UserError, match="No run succeeded"):
        train(tmp_path / "none", *CAR, *brittle, "loss.margin=interval(2,3)", "study.trials=2")


def test_several_environments_are_scored_on_one_scale(tmp_path):
    small = ["generations=2", "update.epochs=1", "eval.episodes=2", "study.confirm_seeds=2"]
    small += ["study.trials=2", "study.tune_seeds=1", "study.rungs=[]"]
    train(tmp_path, "env=cartpole,pendulum", "loss=ppo", "gamma=interval(0.9,0.99)", *small)
    runs = statewise.load_runs(tmp_path)
    poor, good = np.array(runs["env.score_range"].tolist()).T
    runs["scaled"] = (runs.score - poor) / (good - poor)
    variant = summary(tmp_path)["variants"]["ppo"]
    tuning, confirming = (runs[runs["labels.phase"] == x] for x in ("tune", "confirm"))
    assert [x["score"] for x in variant["trials"]] == pytest.approx(
        list(tuning.groupby("labels.trial").scaled.mean())
    )
    assert variant["scores"] == pytest.approx(list(confirming.groupby("seed").scaled.mean()))


def proposals(score, *lines):
    """Runs the search alone, on a formula."""
    definition = from_overrides([parse(line) for line in lines], COMPOSER)
    search = Trials(optuna.storages.InMemoryStorage(), definition.variants[0], definition.settings)
    while batch := search.next_batch():
        for trial in batch:
            search.tell(trial.number, "complete", {100: score(trial.params)})
    return [trial.params for trial in search.all()]


@pytest.mark.parametrize("sampler", ["tpe", "gp"])
def test_the_sampler_learns_between_batches(sampler):
    """It proposes other points when only the scores change, and they lie nearer the best."""
    lines = ["gamma=interval(0,1)", f"study.sampler={sampler}", "study.trials=16", "study.batch=4"]
    low, high = (
        [x["gamma"] for x in proposals(lambda x, best=best: -abs(x["gamma"] - best), *lines)]
        for best in (0.2, 0.8)
    )
    assert low[:4] == high[:4]
    assert np.median(low[4:]) < 0.35
    assert np.median(high[4:]) > 0.65


def test_every_form_of_range_is_searched():
    found = proposals(
        *(lambda _: 0, "study.sampler=random", "study.trials=30"),
        *(
            "policy.width=int(interval(4,6))",
            "critic.width=range(8,25,8)",
            "gamma=range(0.1,0.4,0.1)",
        ),
        *("loss=choice(hinge,impala)", "loss.margin=tag(log,interval(1e-4,1))"),
    )
    seen = {key: {x[key] for x in found if key in x} for key in {key for x in found for key in x}}
    assert (seen["policy.width"], seen["critic.width"]) == ({4, 5, 6}, {8, 16, 24})
    assert seen["gamma"] == {0.1, 0.2, 0.3}
    assert min(seen["loss.margin"]) < 0.005
    assert all(("loss.margin" in x) == (x["loss"] == "hinge") for x in found)


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("study:", "studies:", "Did you mean 'study'"),
        ("trials:", "trails:", "study.trails"),
        ("trials: 6", "trials: 0", "study.trials=0"),
        ("loss.margin", "loss.margn", "loss.margn"),
        ("optimizer.lr: tag", "optimiser.lr: tag", "optimiser.lr"),
        ("0.05, 2", "2, 0.05", "loss.margin=interval(2, 0.05): the bounds are reversed"),
        ("1e-4, 1e-2", "0, 1e-2", "optimizer.lr=tag(log, interval(0, 1e-2)): a log range"),
        ("0.05, 2", "-1, 2", "loss.margin=-1"),
        ("0.9, 0.99", "0.9, 1.5", "gamma=1.5"),
        ("gamma: choice(0.9, 0.99)", "critic.depth: interval(1, 3)", "critic.depth=1.6"),
        ("gamma: choice(0.9, 0.99)", "loss.margin: 1", "impala has no margin"),
        ("gamma: choice(0.9, 0.99)", "seed: 1", "picks its own seeds"),
        ("gamma: choice(0.9, 0.99)", "env: cartpole", "same environments"),
        ("  fixed:", "  =1+1:", "appears twice"),
        ("    loss: hinge", "\tloss: hinge", "not tabs"),
    ],
)
def test_a_malformed_study_is_refused_with_its_file_and_key(tmp_path, capsys, old, new, words):
    with pytest.raises(SystemExit):
        main(sweep(tmp_path / "out", text=STUDY.replace(old, new)))
    message = capsys.readouterr().err
    assert "a study.yaml" in message
    assert words in message
    assert not (tmp_path / "out").exists()


def test_a_dry_run_of_a_windows_file_plans_and_trains_nothing(tmp_path, capsys):
    main(
        [
            *sweep(tmp_path / "out", "workers=2", text="\ufeff" + STUDY.replace("\n", "\r\n")),
            "--dry-run",
        ]
    )
    printed = capsys.readouterr().out
    assert "Tuning: 24 runs. Each batch: 12 runs in 2 populations" in printed
    assert "MiB" in printed
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("file", sorted((ROOT / "sweeps").glob("*.yaml")), ids=lambda x: x.stem)
def test_each_bundled_study_is_valid(file):
    assert from_file(file.stem, [], COMPOSER).run_count("confirm") > 0


def test_the_verdict_names_presets_that_differ_between_variants(tmp_path):
    small = ["generations=1", "update.epochs=1", "eval.episodes=1", "study.confirm_seeds=1"]
    train(tmp_path, "env=lqr", "loss=impala,ppo", *small)
    assert any("update.advantages" in note for note in summary(tmp_path)["notes"])
    assert "update.advantages" in (tmp_path / "report.html").read_text()
