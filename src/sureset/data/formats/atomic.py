"""Output files that appear whole or not at all."""

import os
import secrets
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from sureset._base.errors import InputError, require


@contextmanager
def replacing(path: Path | str) -> Iterator[Path]:
    """Give a temporary path to write to, which becomes `path` only if the block succeeds.

    A link is followed, an earlier file keeps its owner and mode, and a device or pipe is written
    to at the end, never replaced. An `OSError` becomes an `InputError`.
    """
    path = Path(path)
    try:
        require(not path.is_dir(), f"{path} is a folder. Give the output a file name.")
        is_stream = path.exists() and not path.is_file()
        with (_copied_into if is_stream else _renamed_onto)(path) as temporary:
            yield temporary
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else str(error)
        raise InputError(
            f"Cannot write {path}: {cause}. Any earlier file is unchanged. "
            "Choose a folder that exists, that you may write to and that has room."
        ) from error


@contextmanager
def printing() -> Iterator[None]:
    """Around writes to standard output. A reader that stops early, as `head` does, is no error."""
    try:
        yield
        sys.stdout.flush()
    except OSError as error:
        # Python would otherwise try the same bytes again as it exits, and print a traceback.
        with Path(os.devnull).open("wb") as nowhere:
            os.dup2(nowhere.fileno(), sys.stdout.fileno())
        require(
            isinstance(error, BrokenPipeError),
            f"Cannot write to standard output: {error.strerror}. What it received is cut short.",
        )


def refuse_overwriting(output: Path | str, inputs: Iterable[Path | str | None]) -> None:
    """Refuse an output that is an input under any name, or lies inside an input folder."""
    if str(output) == "-":
        return
    target = Path(os.path.realpath(output))
    for source in inputs:
        if source is None or str(source) == "-":
            continue
        require(
            not (_same(target, source) and target.is_file()),
            f"The output {output} is the input {source}, which would be lost. "
            "Give the output another name.",
        )
        require(
            not any(_same(folder, source) for folder in target.parents),
            f"The output {output} is inside the input folder {source}, where it would be read "
            "as data next time. Put it in another folder.",
        )


def _same(first: Path, second: Path | str) -> bool:
    try:
        return first.samefile(second)
    except OSError:
        return False


@contextmanager
def _renamed_onto(path: Path) -> Iterator[Path]:
    target = Path(os.path.realpath(path))
    # Hidden, so that what a kill leaves behind is never read as part of a folder of tables.
    temporary = target.with_name(f".{target.name[:40]}.{secrets.token_hex(6)}.part")
    replaces = target.exists()
    require(
        not replaces or os.access(target, os.W_OK),
        f"{path} is read-only. Give the output another name.",
    )
    temporary.touch(0o600 if replaces else 0o666, exist_ok=False)
    try:
        yield temporary
        with temporary.open("rb+") as written:
            os.fsync(written.fileno())
        if replaces:
            _copy_owner(target, temporary)
            shutil.copymode(target, temporary)
        temporary.replace(target)
        _sync_folder(target.parent)
    finally:
        temporary.unlink(missing_ok=True)


def _copy_owner(source: Path, target: Path) -> None:
    """Only an administrator may give a file away, but any member may give it to a group."""
    earlier = source.stat()
    for owner, group in ((-1, earlier.st_gid), (earlier.st_uid, -1)) if os.name == "posix" else ():
        with suppress(OSError):
            os.chown(target, owner, group)


def _sync_folder(folder: Path) -> None:
    """Make the new name outlast a power cut. Windows and some shares cannot sync a folder."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


@contextmanager
def _copied_into(path: Path) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        temporary = Path(folder, "output")
        temporary.touch()
        yield temporary
        with temporary.open("rb") as written, path.open("wb") as stream:
            shutil.copyfileobj(written, stream)
