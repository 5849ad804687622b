"""An encoder's files: which of them count, their digest, and fetching them from the hub."""

import hashlib
import json
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from sureset._base.errors import InputError, how_to_install, require

SAFETENSORS = "model.safetensors"
EXPORTS = ("onnx/model.onnx", "model.onnx")
SETTINGS = (
    *("tokenizer.json", "tokenizer_config.json", "config.json", "modules.json"),
    *("sentence_bert_config.json", "config_sentence_transformers.json", "1_Pooling/config.json"),
)
HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")


def require_extra() -> None:
    require(
        all(map(find_spec, ("onnxruntime", "onnx", "tokenizers", "huggingface_hub"))),
        "An encoder needs ONNX Runtime, tokenizers and the hub's client. " + how_to_install("text"),
    )


def settings_in(folder: Path, name: str) -> Any:
    path = folder / f"{name}.json"
    try:
        return json.loads(path.read_bytes()) if path.is_file() else {}
    except ValueError as error:
        raise InputError(f"{path} is damaged. Copy or download the encoder again.") from error


@contextmanager
def _reading(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"Cannot read the encoder in {folder}: {error.strerror}.") from error


def _usable_weights(folder: Path) -> tuple[str, ...]:
    """The best first. A plain BERT runs from its weights, and any other needs an ONNX export."""
    config = settings_in(folder, "config")
    kind = config.get("model_type"), config.get("hidden_act"), config.get("position_embedding_type")
    is_bert = kind in (("bert", "gelu", "absolute"), ("bert", "gelu", None))
    return (SAFETENSORS,) * is_bert + EXPORTS


def weights_in(folder: Path) -> str:
    """The name of the file of weights to use, or nothing if there is none."""
    return next((name for name in _usable_weights(folder) if (folder / name).is_file()), "")


def files_in(folder: Path) -> list[str]:
    """All that decides a text's vector. It is empty unless the folder holds an encoder."""
    with _reading(folder):
        if not ((folder / SETTINGS[0]).is_file() and (weights := weights_in(folder))):
            return []
        return [weights, *(name for name in SETTINGS if (folder / name).is_file())]


def digest_of(folder: Path) -> str:
    total = hashlib.sha256()
    for name in files_in(folder):
        with _reading(folder), (folder / name).open("rb") as file:
            total.update(f"{hashlib.file_digest(file, 'sha256').hexdigest()}  {name}\n".encode())
    return total.hexdigest()


def downloaded(name: str, revision: str | None = None) -> Path:
    """A model's folder in the hub's cache, which is named after its revision. Only this function
    uses the network, and it sends nothing about the rows."""
    from huggingface_hub import constants, snapshot_download
    from huggingface_hub.utils.tqdm import tqdm

    constants.HF_HUB_DISABLE_TELEMETRY = True  # or else it reports the machine's other software

    class NoBar(tqdm):
        def __init__(self, *steps: Any, **options: Any) -> None:
            super().__init__(*steps, **options | {"disable": True})  # type: ignore[no-untyped-call]

    def fetch(names: Iterable[str], revision: str | None, **options: Any) -> Path:
        found = snapshot_download(name, revision=revision, allow_patterns=list(names), **options)
        return Path(str(found))

    try:
        folder = fetch(SETTINGS, revision, tqdm_class=NoBar)
        for weights in _usable_weights(folder):
            if not (folder / weights).is_file():
                fetch([weights], folder.name)
            if (folder / weights).is_file():
                break
    except Exception as error:  # the hub's client raises those of whichever library it uses
        cause = str(error).strip().split("\n")[0].rstrip(".")
        raise InputError(
            f"There is no folder {name}, and no encoder of that name could be fetched from the "
            f"Hugging Face hub ({cause}). Check the name and the network, or give a folder."
        ) from error
    return folder


def cached(name: str, revision: str) -> Path | None:
    """The folder that `downloaded` left on this machine, if it did. It uses no network."""
    from huggingface_hub import try_to_load_from_cache

    found = try_to_load_from_cache(name, SETTINGS[0], revision=revision)
    return Path(found).parent if isinstance(found, str) else None
