"""A run that a command asks for."""

from typing import NamedTuple

from statewise.spec import Spec


class Job(NamedTuple):
    spec: Spec
    overrides: tuple[str, ...]  # What `statewise train` needs to repeat this one run.
