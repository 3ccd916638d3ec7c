"""`statewise exact gradients`: what each policy gradient estimator gets wrong."""

from collections.abc import Sequence

import numpy as np

from statewise.cli.exact_options import Parser, configured, discount, positive, several, whole
from statewise.cli.exact_output import Output
from statewise.exact import sharing
from statewise.exact.gradients import Quality, compare_estimators
from statewise.exact.mdp import Criterion
from statewise.exact.sources import load_mdp

GAMMAS = (0.5, 0.8, 0.9, 0.95, 0.99)


def main(argv: Sequence[str]) -> None:
    parser = Parser("gradients", criteria=False)
    parser.add_argument(
        "--gammas",
        type=several(discount),
        metavar="X,X",
        help=f"the discounts to compare (default: {','.join(map(str, GAMMAS))} and FILE's)",
    )
    parser.add_argument("--baseline", action="store_true", help="weigh steps by A instead of Q")
    parser.add_argument("--shared", action="store_true", help="states share one row of logits")
    parser.setting("--episodes", whole(2, 10**6), 1000, "episodes to sample")
    parser.setting("--ascent-steps", whole(0, 10**5), 300, "0 skips ascent and invariance")
    parser.add_argument(
        "--step-size", type=positive, metavar="X", help="of the ascent (default: from its start)"
    )
    parser.add_sampling_and_plot(horizon=1000)
    options = parser.parse_args(argv)
    case = configured(load_mdp(options.file), options)
    discounted = Criterion(gamma=case.criterion.gamma) if case.criterion.gamma < 1 else Criterion()
    rows = compare_estimators(
        case.mdp,
        case.policy,
        options.gammas or sorted({*GAMMAS, discounted.gamma}),
        np.random.default_rng(options.seed),
        episodes=options.episodes,
        horizon=options.horizon,
        temperature=case.criterion.temperature,
        baseline=options.baseline,
        shared=options.shared,
    )

    output = Output("gradients", options)
    output.say(str(case))
    output.table([field.replace("_", "\n") for field in Quality._fields], rows, digits=4)
    output.say()
    output.say("norm, bias, bound and angle (degrees) are exact. Distances are L1 norms.")
    output.say(
        f"The rest are from {options.episodes:,} episodes of up to {options.horizon:,} steps."
    )
    if any(row.bound == np.inf for row in rows):
        output.say("The bound is infinite because some state cannot end in one step.")
    record: dict[str, object] = {"estimators": [row._asdict() for row in rows]}
    lessons = None
    if options.ascent_steps and case.logits.size > sharing.MAX_PAIRS:
        output.note(f"Ascent and invariance need at most {sharing.MAX_PAIRS} states x actions.")
    elif options.ascent_steps:
        lessons = sharing.lessons(case.mdp, discounted, options.ascent_steps, options.step_size)
        record |= _show(output, lessons, discounted)
    output.plot(str(case), rows, lessons, figure="gradients")
    output.record(record)


def _show(output: Output, lessons: sharing.Lessons, criterion: Criterion) -> dict[str, object]:
    output.table(
        ["ascent from the uniform policy", "steps", "first objective", "last objective"],
        [(name, len(path) - 1, path[0], path[-1]) for name, path in lessons.ascents.items()],
    )
    best = lessons.invariance["shared"].best
    output.say()
    output.say(f"Shared logits span {lessons.worst_shared:.6g} to {best:.6g} in {criterion}.")
    output.table(
        ["logits", "best objective", "if trained from uniform starts", "maximiser invariance"],
        [(kind, *x, "holds" if x.holds else "fails") for kind, x in lessons.invariance.items()],
    )
    output.say()
    return {
        "ascent": {name: path[-1] for name, path in lessons.ascents.items()},
        "worst_shared_objective": lessons.worst_shared,
        "invariance": {k: x._asdict() | {"holds": x.holds} for k, x in lessons.invariance.items()},
    }
