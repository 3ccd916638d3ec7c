"""`statewise play`: score a trained policy, and record an episode."""

from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from statewise.cli.arguments import Parser
from statewise.errors import UserError
from statewise.guard import no_code_from
from statewise.runs.folder import RunFolder, single_run
from statewise.spec import Spec

ANSWERS = 8  # That are shown for env=tokens, in place of a video.


def main(argv: Sequence[str]) -> None:
    parser = Parser("play", "Score a trained policy, and record one of its episodes.")
    parser.add_argument("run", type=Path, help="a run's folder")
    parser.add_argument("--episodes", type=int, help="to score (default: as in training)")
    parser.add_argument("--seed", type=int, help="names the episodes (default: as in training)")
    parser.add_argument("-o", "--output", type=Path, help=".mp4 or .gif (default: RUN/play.mp4)")
    parser.add_argument("--no-video", action="store_true", help="only print the score")
    parser.add_argument("--best", action="store_true", help="the best evaluated policy")
    arguments = parser.parse_args(argv)
    run = single_run(arguments.run)
    video = arguments.output or run.path / "play.mp4"
    if video.suffix.lower() not in (".mp4", ".gif"):
        raise UserError(f"{video} should end in .mp4 or .gif.")
    if not video.parent.is_dir():
        raise UserError(f"Cannot write {video}: {video.parent} is not a folder.")
    spec = run.spec()
    given = {key: x for key in ("episodes", "seed") if (x := getattr(arguments, key)) is not None}
    with no_code_from(run.path):
        spec = spec.replace(eval=spec.tree["eval"] | given)
        _play(run, spec, arguments.best, None if arguments.no_video else video)


def _play(run: RunFolder, spec: Spec, best: bool, video: Path | None) -> None:
    from statewise.deploy import pictures, play
    from statewise.generators import OwnGenerators

    pictures.allow_drawing_without_a_screen()
    policy = run.policy(best)
    score, episodes = play.score(spec, policy)
    shown = f"{score:.2f}" if score == 0 or 0.01 <= abs(score) < 1e9 else f"{score:.3g}"
    kind = "sampled" if spec.eval.sample else "greedy"
    print(f"Score: {shown}, the mean return of {episodes} {kind} episodes")
    if video is None:
        return
    if spec.env.vector == "tokens":
        print("\n".join(play.answers(spec, policy, ANSWERS)))
        return
    with OwnGenerators(spec.seed), closing(play.watchable(spec.env)) as env:
        steps = play.episode(env, policy, spec.eval.seed, spec.eval.max_steps, spec.eval.sample)
        if env.render_mode:
            pictures.write_video(env, steps, video)
            print(f"Video: {video}")
        else:
            pictures.write_trace(env, list(steps), plot := video.with_suffix(".png"))
            print(f"The environment cannot draw itself, so here is an episode as a plot: {plot}")
        portrait = video.with_name(f"{video.stem}_phase.png")
        if pictures.write_portrait(env, policy, portrait):
            print(f"Phase portrait: {portrait}")
