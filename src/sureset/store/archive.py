"""The container: writing the zip whole, and opening one that may be anything."""

import io
import json
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from sureset import __version__
from sureset._base.errors import InputError, require
from sureset._base.inputs import Array
from sureset.data.formats.atomic import replacing

FORMAT_VERSION = 3
MOST_MANIFEST_BYTES = 200_000_000
_MANIFEST = "manifest.json"
_ZIP_START = b"PK\x03\x04"
Manifest = dict[str, Any]
"""As JSON holds it, unchecked."""


class WrongFile(InputError):
    """The file is sound, but it isn't what was asked for. Any other failure is damage."""


def write_archive(path: Path | str, parts: Manifest, arrays: Sequence[Array]) -> None:
    manifest = {"format": "sureset", "version": FORMAT_VERSION, "written_by": __version__, **parts}
    text = json.dumps(manifest, allow_nan=False).encode()
    require(len(text) <= MOST_MANIFEST_BYTES, "The model has too many names to save.")
    with replacing(path) as temporary, zipfile.ZipFile(temporary, "w") as archive:
        # A bare ZipInfo has a fixed date, so that equal models are equal files.
        archive.writestr(zipfile.ZipInfo(_MANIFEST), text)
        for number, array in enumerate(arrays):
            with archive.open(zipfile.ZipInfo(f"{number}.npy"), "w", force_zip64=True) as member:
                np.lib.format.write_array(member, np.asarray(array, order="C"), (1, 0), False)


@contextmanager
def open_archive(path: Path | str) -> Iterator[tuple[Manifest, Callable[[int], Array]]]:
    """The manifest, and a way to read each array. Whatever fails in the block is damage."""
    try:
        with Path(path).open("rb") as stream:
            start = stream.read(len(_ZIP_START))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    try:
        if start != _ZIP_START:
            raise _foreign(path)
        with zipfile.ZipFile(path) as archive:
            yield _manifest(archive, path), cache(lambda number: _array(archive, number))
    except (WrongFile, MemoryError):
        raise
    except Exception as error:  # constructors meet arbitrary values here, and fail in any way
        raise InputError(
            f"{path} is damaged or cut short ({str(error).rstrip('.')}). Copy or make it again."
        ) from error


def _foreign(path: Path | str) -> WrongFile:
    return WrongFile(
        f"{path} is not a sureset file. Give a file made by sureset fit, sureset calibrate or "
        "sureset.save; on the command line, the model comes before the data."
    )


def _manifest(archive: zipfile.ZipFile, path: Path | str) -> Manifest:
    if _MANIFEST not in archive.namelist():
        raise _foreign(path)
    require(archive.getinfo(_MANIFEST).file_size <= MOST_MANIFEST_BYTES, "its manifest is too long")
    with archive.open(_MANIFEST) as member:
        manifest = json.loads(member.read(MOST_MANIFEST_BYTES))
    if not isinstance(manifest, dict) or manifest.get("format") != "sureset":
        raise _foreign(path)
    if manifest["version"] > FORMAT_VERSION:
        raise WrongFile(
            f"{path} has the format version {manifest['version']}, from sureset "
            f"{manifest.get('written_by')}. This is sureset {__version__}, which reads up to "
            f"version {FORMAT_VERSION}. Upgrade sureset."
        )
    # Nothing is compressed, so no file can unpack to more than its own size.
    members = archive.infolist()
    require(
        all(member.compress_type == zipfile.ZIP_STORED for member in members)
        and sum(member.compress_size for member in members) <= Path(path).stat().st_size,
        "it has been repacked with compression",
    )
    return manifest


def _array(archive: zipfile.ZipFile, number: int) -> Array:
    # NumPy's own reader would first allocate whatever shape the header claims.
    content = archive.read(f"{number:d}.npy")
    stream = io.BytesIO(content)
    require(np.lib.format.read_magic(stream) == (1, 0), "an array has an unknown layout")
    shape, is_fortran, dtype = np.lib.format.read_array_header_1_0(stream)
    require(dtype.kind in "biuf" and not is_fortran, "an array holds something other than numbers")
    values = np.frombuffer(content, dtype, offset=stream.tell())
    return values.astype(dtype.newbyteorder("=")).reshape(shape)
