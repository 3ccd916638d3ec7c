"""What a study is, from a study file or from a command line. All of it is checked up front."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from statewise.config.compose import Composer
from statewise.config.hints import unknown_key
from statewise.config.overrides import MAX_RUNS, Assignment, parse
from statewise.config.sources import bundled, options
from statewise.errors import UserError, nearest
from statewise.files import flatten, read_yaml
from statewise.spec import OPERATIONAL, Spec
from statewise.study.variant import Variant
from statewise.validation import Count, Real, Section, Whole

MAX_SEEDS = 1000  # In each phase. Confirming seeds start here, so the two never meet.
MAX_VARIANTS = 100
SECTIONS = ("study", "common", "variants")


class Settings(Section):
    trials: Count = 24
    tune_seeds: Annotated[Count, Field(le=MAX_SEEDS)] = 3
    confirm_seeds: Annotated[Count, Field(le=MAX_SEEDS)] = 16
    sampler: Literal["tpe", "random", "gp"] = "tpe"
    batch: Count | None = None
    rungs: tuple[Annotated[Real, Field(gt=0, lt=1)], ...] = (0.25, 0.5)
    keep: Annotated[Real, Field(gt=0, le=1)] = 0.5
    seed: Annotated[Whole, Field(lt=2**31)] = 0

    @model_validator(mode="after")
    def _rising(self) -> Self:
        if list(self.rungs) != sorted(set(self.rungs)):
            raise ValueError(f"study.rungs={list(self.rungs)} should rise")
        return self

    @property
    def batch_size(self) -> int:
        return self.batch or min(max(math.ceil(self.trials / 3), 2), 8)

    def seeds(self, phase: str) -> list[int]:
        first = MAX_SEEDS * (2 * self.seed + (phase == "confirm"))
        return list(range(first, first + getattr(self, f"{phase}_seeds")))


@dataclass(frozen=True)
class Definition:
    name: str
    settings: Settings
    variants: list[Variant]
    notes: list[str]

    @property
    def example(self) -> Spec:
        """Any run, for the operational keys that all share."""
        return self.variants[0].examples()[0].spec

    def run_count(self, phase: str) -> int:
        each = [
            self.settings.trials * bool(x.space) if phase == "tune" else 1 for x in self.variants
        ]
        return sum(each) * len(self.variants[0].envs) * len(self.settings.seeds(phase))


def from_file(name: str, overrides: Sequence[Assignment], composer: Composer) -> Definition:
    """`name` is a path, or a name in ./sweeps or among the bundled studies."""
    file = _find(name)
    content = read_yaml(file)
    with _blaming(f"{file}"):
        content = _mapping(content, "A study file")
        for key in content.keys() - set(SECTIONS):
            raise UserError(f"Unknown key '{key}'. {nearest(str(key), SECTIONS)}")
        settings = _assignments({"study": _mapping(content.get("study"), "study")})
        common = _assignments(_mapping(content.get("common"), "common"))
        variants = {}
        for title, values in _mapping(content.get("variants"), "variants").items():
            with _blaming(f"variant '{title}'"):
                variants[str(title)] = _assignments(_mapping(values, "It"))
        if not variants:
            raise UserError("It needs at least one entry under `variants`.")
        return _define(file.stem, settings + common, variants, overrides, composer)


def from_overrides(assignments: Sequence[Assignment], composer: Composer) -> Definition:
    """A plain list, `a,b`, makes variants to compare. Every other sweep is searched."""
    lists = [x for x in assignments if getattr(x.value, "simple_form", False) and x.key != "env"]
    if math.prod(len(item.choices([])) for item in lists) > MAX_VARIANTS:
        raise UserError(f"That is over {MAX_VARIANTS} variants, the limit for one study.")
    variants = {
        " ".join(str(item).removeprefix("loss=") for item in chosen): list(chosen)
        for chosen in itertools.product(*([x.to(y) for y in x.choices([])] for x in lists))
    }
    common = [item for item in assignments if item not in lists]
    if not lists:
        variants = {
            next((str(x.value) for x in common if x.key == "loss" and not x.is_sweep), "tuned"): []
        }
    return _define("study", common, variants, [], composer)


def _define(
    name: str,
    common: Sequence[Assignment],
    own: Mapping[str, Sequence[Assignment]],
    overrides: Sequence[Assignment],
    composer: Composer,
) -> Definition:
    if len(own) > MAX_VARIANTS:
        raise UserError(f"It has {len(own)} variants; the limit is {MAX_VARIANTS}.")
    values = {x.key[6:]: x.value for x in (*common, *overrides) if x.key.startswith("study.")}
    settings = Settings.parse(values, "study.")
    common, overrides = (
        [x for x in xs if x.key.split(".")[0] != "study"] for xs in (common, overrides)
    )
    variants, notes = [], []
    for title, assignments in own.items():
        with _blaming(f"variant '{title}'"):
            for item in assignments:
                if item.key.split(".")[0] in (*OPERATIONAL, "study"):
                    raise UserError(f"{item.key} is for the whole study, and not for one variant.")
            variant = Variant(title, [*common, *assignments, *overrides], composer)
            for key in sorted(variant.absent & {item.key for item in assignments}):
                raise UserError(unknown_key(key, [job.spec for job in variant.examples()]))
        variants.append(variant)
        notes += [f"{title} has no {key}, so it runs without." for key in sorted(variant.absent)]
    for key in sorted(set.intersection(*(variant.absent for variant in variants))):
        raise UserError(unknown_key(key, [variant.examples()[0].spec for variant in variants]))
    definition = Definition(name, settings, variants, notes)
    _check_fairness(definition)
    return definition


def _check_fairness(definition: Definition) -> None:
    specs = [[job.spec for job in variant.examples()] for variant in definition.variants]
    if len({tuple(sorted(spec.env.name for spec in own)) for own in specs}) > 1:
        raise UserError("Every variant must run on the same environments: set env under `common`.")
    for spec in specs[0] if len(specs[0]) > 1 else ():
        if spec.env.score_range is None:
            raise UserError(
                f"With several environments, env={spec.env.name} needs env.score_range."
            )
    if (runs := definition.run_count("tune") + definition.run_count("confirm")) > MAX_RUNS:
        raise UserError(f"That is {runs:,} runs; the limit for one command is {MAX_RUNS:,}.")


def _find(name: str) -> Path:
    folders = [Path("sweeps"), bundled("sweeps")]
    for file in (Path(name), *(x / f"{name}{end}" for x in folders for end in (".yaml", ".yml"))):
        if file.is_file():
            return file
    known = options("", folders)
    raise UserError(f"There is no study file or bundled study '{name}'. {nearest(name, known)}")


def _mapping(value: Any, what: str) -> dict[Any, Any]:
    if not isinstance(value, dict | None):
        raise UserError(f"{what} should hold `key: value` lines.")
    return value or {}


def _assignments(section: Mapping[str, Any]) -> list[Assignment]:
    """Text is read by Hydra's override grammar. Numbers, flags and lists stand for themselves."""
    return [
        parse(f"{key}={value}") if isinstance(value, str) else parse(f"{key}=0").to(value)
        for key, value in flatten(section).items()
        if value != {}
    ]


@contextmanager
def _blaming(place: str) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        raise UserError(f"{place}: {error}") from error
