"""`statewise exact labels`: the share of right labels, against the critic's error."""

from collections.abc import Sequence

import numpy as np

from statewise.cli.exact_options import Parser, configured, non_negative, several, share, whole
from statewise.cli.exact_output import Output
from statewise.exact.evaluation import evaluate
from statewise.exact.sources import load_mdp

MULTIPLES = (0, 0.1, 0.3, 1, 3, 10, 30)


def main(argv: Sequence[str]) -> None:
    parser = Parser("labels")
    parser.add_argument(
        "--errors",
        type=several(non_negative),
        metavar="X,X",
        help="the critic's largest errors (default: 0 to 30 times a typical advantage)",
    )
    parser.setting("--common", share, 0.0, "the share of the error that all states have in common")
    parser.setting("--lag", non_negative, 0.5, "noise on the logits that act; 0 is on-policy")
    parser.setting("--lambda", share, 0.95, "for retrace, vtrace and gae")
    parser.setting("--rho-bar", non_negative, 2.0, "for vtrace, which at 1 and 1 is retrace")
    parser.setting("--c-bar", non_negative, 1.0, "for vtrace")
    parser.setting("--n", whole(1, 1000), 5, "for n_step")
    parser.setting("--critics", whole(1, 10_000), 20, "random critics to average over")
    parser.setting("--episodes", whole(1, 10**6), 50, "episodes for each critic")
    parser.add_sampling_and_plot(horizon=100)
    options = parser.parse_args(argv)
    case = configured(load_mdp(options.file), options)
    at = evaluate(case.mdp, case.policy, case.criterion)

    # These load PyTorch, so bad input is refused first.
    from statewise.exact.estimates import ESTIMATORS, estimator
    from statewise.exact.labels import label_quality, typical_advantage

    settings = {key: vars(options)[key] for key in ("rho_bar", "c_bar", "n")}
    typical = typical_advantage(at)
    quality = label_quality(
        at,
        {name: estimator(name, lam=vars(options)["lambda"], **settings) for name in ESTIMATORS},
        options.errors or sorted({float(f"{typical * times:.2g}") for times in MULTIPLES}),
        np.random.default_rng(options.seed),
        **{key: vars(options)[key] for key in ("critics", "episodes", "horizon", "lag", "common")},
    )

    columns = {name: shares.mean(-1) for name, shares in quality.shares.items()}
    if quality.guaranteed is not None:
        columns["td_guaranteed"] = quality.guaranteed.mean(-1)
    output = Output("labels", options)
    output.say(str(case))
    output.say(f"The share of right labels in {quality.samples:,} steps, at lag {options.lag:g}:")
    rows = zip(quality.errors, *columns.values(), strict=True)
    output.table(["value error", *columns], rows, digits=3)
    output.say()
    output.say(f"A typical advantage is {typical:.3g}.")
    if quality.guaranteed is not None:
        output.say("td_guaranteed is the share of td's labels that Corollary 3.4 proves right.")
    output.plot(str(case), quality, figure="labels")
    output.record({"value_errors": quality.errors, "samples": quality.samples, **columns})
