"""Checkpoints and policies on disk: tensors and plain data, so loading one runs no code."""

import shutil
import zipfile
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

from statewise.errors import UserError
from statewise.files import FORMAT, NewerFormatError, atomic, check_format
from statewise.runs.folder import RunFolder
from statewise.setting import BUDGET_KEYS, follows_progress, same_setting
from statewise.spec import Spec
from statewise.stored import load_config

LATEST, PREVIOUS = "checkpoint.pt", "checkpoint.previous.pt"
REPLAY = "replay"  # The folder of the pieces that checkpoints list: see replay_files.py.


def save_tensors(path: Path, data: dict[str, Any], keep_as: Path | None = None) -> None:
    """Write atomically. The file that is replaced moves to `keep_as`, once the new one is whole."""
    import torch

    with atomic(path) as file:
        try:
            torch.save({"format": FORMAT, **data}, file)
        except RuntimeError as error:  # PyTorch hides a full disk behind its own error.
            raise error.__context__ if isinstance(error.__context__, OSError) else error from None
        if keep_as and path.exists():
            path.replace(keep_as)


def load_tensors(path: Path, lazily: bool = False) -> dict[str, Any]:
    """`lazily` is for the plain data alone: the tensors are then neither read nor checked."""
    import torch

    if not is_intact(path, tensors=not lazily):
        raise UserError(f"{path} is damaged.")
    try:
        data = torch.load(path, map_location="cpu", weights_only=True, mmap=lazily)
    except MemoryError:
        raise
    except Exception as error:
        raise UserError(f"{path} is damaged, or holds more than tensors and plain data.") from error
    return check_format(data, path)


def is_intact(path: Path, tensors: bool = True) -> bool:
    """A .pt file is a zip archive. PyTorch writes each part's checksum, and never checks it."""
    with path.open("rb") as file:
        try:
            archive = zipfile.ZipFile(file)
            if any(part.external_attr for part in archive.infolist()):
                return False  # PyTorch would take the part for a folder, and leave it unread.
            if tensors:
                return archive.testzip() is None
            archive.read(next(name for name in archive.namelist() if name.endswith("/data.pkl")))
        except MemoryError:
            raise
        except Exception:  # Which one zipfile raises depends on where the damage is.
            return False
    return True


def save_checkpoint(folder: Path, spec: Spec, data: dict[str, Any]) -> None:
    """`data` is any tree of tensors and plain data, with the `generation` that it has reached."""
    stamped = {**data, "format": FORMAT, "config": spec.tree}
    save_tensors(folder / LATEST, stamped, keep_as=folder / PREVIOUS)


def load_checkpoint(folder: Path, spec: Spec) -> tuple[dict[str, Any] | None, list[str]]:
    """The newest whole checkpoint of this setting, if any, and notes on those passed over."""
    faults = []
    for name in (LATEST, PREVIOUS):
        if not (folder / name).exists():
            continue
        try:
            data = load_tensors(folder / name)
            origin = _origin(data, folder / name)
        except NewerFormatError:
            raise
        except UserError:
            faults.append(f"{name} was damaged")
            continue
        if not _leads_to(origin, spec, RunFolder(folder)):
            faults.append(
                f"{name} is not of this setting (it is kept as {set_aside(folder / name)})"
            )
        elif piece := _faulty_piece(folder, data):
            faults.append(f"{REPLAY}/{piece} was missing or damaged")
        else:
            data.pop("config", None)
            return data, [f"{fault}, so training went on from {name}." for fault in faults]
    return None, [f"{fault}, so training began again." for fault in faults[:1]]


def _faulty_piece(folder: Path, data: dict[str, Any]) -> str | None:
    files = (folder / REPLAY / name for name, _, _ in data.get("replay_pieces", []))
    return next((file.name for file in files if not (file.is_file() and is_intact(file))), None)


def delete_checkpoints(folder: Path) -> None:
    for name in (LATEST, PREVIOUS):
        (folder / name).unlink(missing_ok=True)
    shutil.rmtree(folder / REPLAY, ignore_errors=True)


class Origin(NamedTuple):
    """What a checkpoint says of itself. One of format 1 does not know its spec."""

    spec: Spec | None
    generation: int


def origin_of(folder: Path) -> Origin | None:
    """That of the newest checkpoint that can be read, found without reading its tensors."""
    for file in (folder / LATEST, folder / PREVIOUS):
        try:
            if file.exists():
                return _origin(load_tensors(file, lazily=True), file)
        except NewerFormatError:
            raise
        except UserError:
            continue
    return None


def _origin(data: dict[str, Any], file: Path) -> Origin:
    try:
        if data["format"] == 1:
            return Origin(None, data["state"]["generation"])
        config = load_config({"format": data["format"], **data["config"]}, file)
        return Origin(Spec.parse(config), data["generation"])
    except KeyError as error:
        raise UserError(f"{file} is not a checkpoint.") from error


def _leads_to(origin: Origin, spec: Spec, run: RunFolder) -> bool:
    """Whether a run of `spec` passes through this checkpoint."""
    trained = origin.spec
    if trained is None and run.first_format() == 1:
        with suppress(UserError):
            trained = run.whole_spec()
    if trained is None or trained.seed != spec.seed or origin.generation > spec.budget:
        return False
    if not same_setting(trained.resolved, spec.resolved, ignoring=BUDGET_KEYS):
        return False
    if not follows_progress(spec.flat):
        return True
    changes = [earlier.until for earlier in (*trained.earlier_budgets, *spec.earlier_budgets)]
    trained_at = [generation for generation in (0, *changes) if generation < origin.generation]
    return all(trained.budget_at(x) == spec.budget_at(x) for x in trained_at)


def set_aside(file: Path) -> str:
    """Move a .pt file to a name that training neither reads nor replaces, and return that."""
    names = (file.with_name(f"{file.stem}.unused-{number}.pt") for number in count(1))
    return file.replace(next(name for name in names if not name.exists())).name
