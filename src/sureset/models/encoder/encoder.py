"""The encoder that a model names: choosing it, finding it again, and what it has already read."""

import hashlib
import json
import os
import re
import shutil
import sys
import threading
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from sureset._base.errors import InputError, require, warn
from sureset._base.inputs import Floats32, check_count
from sureset.data.schema.schema import ParsedFeatures
from sureset.models.encoder import files

if TYPE_CHECKING:
    from sureset.models.encoder.transformer import Transformer

FOLDER_VARIABLE = "SURESET_ENCODER"
NAMED = {
    "english": "sentence-transformers/all-MiniLM-L6-v2",
    "multilingual": "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
}
# Common in English, and not in the languages that share its alphabet.
_ENGLISH_WORDS = frozenset(
    re.findall(
        r"\w+",
        "the and that this with from you your my it what how why when where which who have has "
        "not can be been are were they there would could about of to for is at or if please",
    )
)
_LEAST_COMMON_SHARE, _LEAST_ENGLISH_SHARE, _TEXTS_TO_JUDGE = 0.1, 0.75, 2_000
_WORD = re.compile(r"[^\W\u0e00-\U0010ffff]+|\w")  # from Thai on, a script may have no spaces
_TEXTS_AT_ONCE, _FEWEST_REMEMBERED = 1_024, 10_000

Texts = Sequence[str | None]


class _Memory:
    """The latest texts' vectors, as many as the largest batch had. A pickle gets none of them."""

    def __init__(self) -> None:
        self.vectors: dict[str, Floats32] = {}
        self.room, self.lock = _FEWEST_REMEMBERED, threading.Lock()
        self.transformer: Transformer | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), ()

    def keep(self, vectors: dict[str, Floats32]) -> None:
        with self.lock:
            self.room = max(self.room, len(vectors))
            for text, vector in vectors.items():
                self.vectors.pop(text, None)
                self.vectors[text] = vector
            if len(self.vectors) > 2 * self.room:
                self.vectors = dict(
                    islice(self.vectors.items(), len(self.vectors) - self.room, None)
                )


@dataclass(eq=False)
class Encoder:
    """It holds no weights. Whichever folder has files of this `digest` will serve, and no other."""

    name: str = field(metadata={"decides_nothing": True})
    """Its name on the hub, where it has a `revision`, or else the folder that the fit was given."""
    revision: str = field(metadata={"decides_nothing": True})
    digest: str
    width: int
    beside: Path | None = field(default=None, init=False, repr=False)
    """The folder that goes with the model's file, and may hold a copy."""
    _memory: _Memory = field(default_factory=_Memory, init=False, repr=False)

    def __post_init__(self) -> None:
        check_count(self.width, "width", least=1)
        require(
            not self.revision or (files.HUB_NAME.fullmatch(self.name) and self.revision.isalnum()),
            "The encoder has no valid name.",
        )

    @classmethod
    def asked_for(cls, choice: str, texts: Texts) -> Self:
        """From "auto", one of `NAMED`, a folder, or a name on the hub, which it downloads."""
        files.require_extra()
        if choice == "auto":
            choice = "english" if is_english(texts) else "multilingual"
        name, revision = NAMED.get(choice, choice), ""
        if (folder := Path(name).expanduser()).is_dir():
            name = str(folder := folder.resolve())
        else:
            require(
                files.HUB_NAME.fullmatch(name),
                f"There is no folder {choice!r}. The encoder must be auto, english, multilingual, "
                f"a folder, or a model's name on the Hugging Face hub, such as {NAMED['english']}.",
            )
            folder = files.downloaded(name)
            revision = folder.name
        require(
            files.files_in(folder),
            f"{name} holds no encoder that sureset can run. It needs tokenizer.json, with either "
            "onnx/model.onnx or, for a BERT, config.json and model.safetensors.",
        )
        digest = files.digest_of(folder)
        return cls(name, revision, digest, _transformer(folder, digest).width)

    @property
    def short_name(self) -> str:
        return self.name if self.revision else Path(self.name).name

    def vectors(self, texts: Texts) -> Floats32:
        """A line of length 1 for each text, and of zeros for a blank."""
        known = self._memory.vectors
        found = {text: known.get(text) for text in texts if text}
        # In order of length, so that many texts of each part can run together.
        new = sorted((text for text, vector in found.items() if vector is None), key=len)
        for first in _shown(range(0, len(new), _TEXTS_AT_ONCE), f"Encoding {len(new):,} texts"):
            part = new[first : first + _TEXTS_AT_ONCE]
            found.update(zip(part, map(np.copy, self.opened().vectors(part)), strict=True))
        self._memory.keep(found)  # type: ignore[arg-type]
        blank = np.zeros(self.width, np.float32)
        lines = [found[text] if text else blank for text in texts]
        return np.array(lines, np.float32).reshape(-1, self.width)

    def keep_in(self, folder: Path, texts: Texts) -> None:
        """Remember these texts' vectors, from a file in the folder that the first call writes."""
        name = hashlib.sha256(json.dumps([self.digest, texts]).encode()).hexdigest()[:16]
        path = folder / f"vectors-{name}.npy"
        try:
            pairs = zip(texts, np.load(path).reshape(-1, self.width), strict=True)
            self._memory.keep({text: vector for text, vector in pairs if text})
        except (OSError, ValueError, EOFError):  # there is none yet, or it was cut short
            vectors = self.vectors(texts)
            with suppress(OSError):  # a full disk only means encoding again
                np.save(path, vectors)

    def opened(self) -> "Transformer":
        if self._memory.transformer is None:
            self._memory.transformer = _transformer(self.folder(), self.digest)
        return self._memory.transformer

    def folder(self) -> Path:
        """Where this machine has its files. Nothing is downloaded."""
        files.require_extra()
        others = []
        for folder in self._places():
            if files.files_in(folder):
                if files.digest_of(folder) == self.digest:
                    return folder
                others.append(folder)
        problem = f"{others[0]} holds another one" if others else "it is not on this machine"
        fix = "Fetch it with: sureset encoder MODEL. Or, where there is no network, put"
        raise InputError(
            f"This model reads text with the encoder {self.name} (digest {self.digest[:12]}), and "
            f"{problem}. {fix if self.revision else 'Put'} a copy "
            f"{f'in {self.beside}, or ' if self.beside else ''}in a folder that the variable "
            f"{FOLDER_VARIABLE} names."
        )

    def _places(self) -> Iterable[Path]:
        if named := os.environ.get(FOLDER_VARIABLE):
            yield Path(named)
        if self.beside:
            yield self.beside
        if origin := files.cached(self.name, self.revision) if self.revision else Path(self.name):
            yield origin
        if self.beside:  # a model that was recalibrated or renamed has left its copy behind
            yield from sorted(self.beside.parent.glob("*.encoder"))

    def copy_to(self, target: Path) -> None:
        """The folder appears whole or not at all."""
        source = self.folder()
        if files.files_in(target) and files.digest_of(target) == self.digest:
            return
        require(
            not target.exists(), f"{target} is already there, and is not this encoder. Move it."
        )
        partial = target.with_name(f".{target.name}.{os.getpid()}")
        try:
            for name in files.files_in(source):
                (partial / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(source / name, partial / name)
            partial.rename(target)
        except OSError as error:
            raise InputError(f"Cannot write {target}: {error.strerror}.") from error
        finally:
            shutil.rmtree(partial, ignore_errors=True)


def folder_beside(model_file: Path | str) -> Path:
    """
    >>> folder_beside("tickets.sureset").name
    'tickets.encoder'
    """
    path = Path(model_file).absolute()
    return path.with_name(f"{path.name.removesuffix('.sureset')}.encoder")


def encoder_choice(given: object) -> str:
    require(
        isinstance(given, str | os.PathLike) and str(given).strip(),
        f"encoder must be 'auto', a model's name or a folder, not {given!r}.",
    )
    # A path is a folder, even one that is named "auto".
    return given if isinstance(given, str) else str(Path(str(given)).absolute())


def encoder_for(choice: str, rows: ParsedFeatures) -> Encoder | None:
    """The encoder that was asked for, or None if the rows have no prose."""
    if not rows.schema.prose_names:
        warn("No column holds free text, so no encoder is used. Name one that does as text.")
        return None
    return Encoder.asked_for(choice, texts_in(rows))


def texts_in(rows: ParsedFeatures) -> list[str | None]:
    """Each column of prose, end to end."""
    return [text for column in rows.schema.prose(rows) for text in column.to_pylist()]


def is_english(texts: Texts) -> bool:
    """Whether most words are in texts that have the words which hold English together.

    >>> is_english(["Where is my card?"]), is_english(["Wo ist meine Karte?"])
    (True, False)
    """
    sample = texts[:: len(texts) // _TEXTS_TO_JUDGE + 1]
    lines = [_WORD.findall((text or "")[:500].lower()) for text in sample]
    english = sum(
        len(words)
        for words in lines
        if sum(word in _ENGLISH_WORDS for word in words) > _LEAST_COMMON_SHARE * len(words)
    )
    return english > _LEAST_ENGLISH_SHARE * sum(map(len, lines))


def _shown(steps: range, doing: str) -> Iterable[int]:
    """With a bar in a terminal or a notebook, unless a command is showing its own."""
    if len(steps) < 2:
        return steps
    from rich import console, file_proxy, progress

    screen = console.Console(stderr=True)
    is_free = not isinstance(sys.stderr, file_proxy.FileProxy)
    if is_free and (screen.is_terminal or screen.is_jupyter):
        return progress.track(steps, doing, console=screen, transient=True)
    return steps


@lru_cache(maxsize=2)
def _transformer(folder: Path, digest: str) -> "Transformer":
    from sureset.models.encoder.transformer import Transformer

    try:
        return Transformer(folder)
    except Exception as error:  # ONNX Runtime and tokenizers have no common class of error
        cause = str(error).strip().split("\n")[0].rstrip(".")
        raise InputError(f"Cannot use the encoder in {folder}: {cause}. Give another.") from error
