"""An encoder's folder, run on ONNX Runtime: texts to tokens, to hidden states, to one vector.

Texts with as many tokens go through together. Nothing is padded, which is faster, and each run has
one thread and single precision, so that a text gets the same bits in any batch.
"""

import json
import os
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import tokenizers

from sureset._base.errors import listing, require
from sureset._base.inputs import Array, Floats32, Ints
from sureset._base.parallel import over_rows
from sureset.models.encoder.files import SAFETENSORS, settings_in, weights_in

_TOKENS_AT_ONCE, _WORK_PER_RUN = 512, 1_000_000
_MOST_TOKENS, _MOST_CHARACTERS_PER_TOKEN = 512, 40
_MODULES = {"Transformer", "Pooling", "Normalize"}
_POOLINGS: dict[str, Callable[[Floats32], Floats32]] = {
    "cls": lambda states: states[:, 0],
    "max": lambda states: states.max(axis=1),
    "mean": lambda states: states.mean(axis=1),
    "lasttoken": lambda states: states[:, -1],
}
_POOLING_FLAGS = {"cls_token": "cls", "max_tokens": "max", "mean_tokens": "mean"}

HiddenStates = Callable[[Ints], Floats32]
"""From texts by tokens, to texts by tokens by numbers."""


class Transformer:
    """Its pooling, prompt and greatest length are those that its files state. Vectors are compared
    by their angle, so each is scaled to length 1, as most encoders' own last step does."""

    def __init__(self, folder: Path) -> None:
        config, limits = settings_in(folder, "config"), settings_in(folder, "sentence_bert_config")
        modules = {module["type"].split(".")[-1] for module in settings_in(folder, "modules")}
        poolings = _poolings(settings_in(folder, "1_Pooling/config")) or ["mean"]
        unknown = (modules - _MODULES) | (set(poolings) - _POOLINGS.keys())
        require(not unknown, f"sureset can't run its {listing(sorted(unknown))} step")
        self._poolings = [_POOLINGS[name] for name in poolings]
        self._lowers = limits.get("do_lower_case")
        prompts = settings_in(folder, "config_sentence_transformers")
        self._prompt = prompts.get("prompts", {}).get(prompts.get("default_prompt_name"), "")
        self._most_tokens = min(
            limits.get("max_seq_length")
            or min(
                settings_in(folder, "tokenizer_config").get("model_max_length", 1e9), _MOST_TOKENS
            ),
            config.get("max_position_embeddings", _MOST_TOKENS),
        )
        self._tokenizer = _tokenizer(folder / "tokenizer.json", self._most_tokens)
        weights = folder / weights_in(folder)
        self._states = _bert(weights, config) if weights.name == SAFETENSORS else _exported(weights)
        self.width = self._pooled(np.array([self._tokens("a")])).shape[1]

    def vectors(self, texts: Sequence[str]) -> Floats32:
        tokens, by_length = list(map(self._tokens, texts)), defaultdict(list)
        for at, own in enumerate(tokens):
            by_length[len(own)].append(at)
        runs = [
            places[first : first + size]
            for length, places in by_length.items()
            if length
            for size in [max(_TOKENS_AT_ONCE // length, 1)]
            for first in range(0, len(places), size)
        ]
        found, waiting = np.zeros((len(texts), self.width), np.float32), iter(runs)

        def work(*_: int) -> None:
            for places in waiting:  # each thread takes the next run, so that they end together
                found[places] = self._pooled(np.array([tokens[at] for at in places], np.int64))

        over_rows(work, len(runs), _WORK_PER_RUN)
        return found

    def _tokens(self, text: str) -> list[int]:
        text = self._prompt + text[: self._most_tokens * _MOST_CHARACTERS_PER_TOKEN]
        return list(self._tokenizer.encode(text.lower() if self._lowers else text).ids)

    def _pooled(self, tokens: Ints) -> Floats32:
        states = self._states(tokens)
        if states.ndim == 3:  # or else the graph has pooled them itself
            states = np.hstack([pool(states) for pool in self._poolings])
        return np.asarray(states / np.maximum(np.linalg.norm(states, axis=1, keepdims=True), 1e-12))


def _poolings(config: dict[str, Any]) -> list[str]:
    """Newer files name the modes, and older ones have a flag for each."""
    if named := config.get("pooling_mode"):
        return [named] if isinstance(named, str) else list(named)
    flags = [key.partition("pooling_mode_")[2] for key, is_on in config.items() if is_on is True]
    return [_POOLING_FLAGS.get(flag, flag) for flag in flags if flag]


def _tokenizer(path: Path, most_tokens: int) -> Any:
    tokenizer: Any = tokenizers.Tokenizer.from_file(str(path))
    if tokenizers.__version__.startswith("0."):  # as transformers requires
        tokenizer.no_padding()
        tokenizer.enable_truncation(most_tokens)
        return tokenizer
    tokenizer.padding, tokenizer.truncation = None, tokenizers.Truncation(max_length=most_tokens)
    return tokenizer.compile()


def _session(model: bytes, weights: dict[str, Array]) -> Any:
    # It reports its use to its makers, unless it is told otherwise before it is loaded.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.enable_mem_pattern = False  # it would keep a plan for every shape of batch
    values = list(map(onnxruntime.OrtValue.ortvalue_from_numpy, weights.values()))
    options.add_external_initializers(list(weights), values)
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])


def _exported(path: Path) -> HiddenStates:
    graph = path.read_bytes()
    require(
        b"DynamicQuantize" not in graph,
        "it is quantised, and so would answer a row differently in each batch",
    )
    session = _session(graph, {})
    wanted = [node.name for node in session.get_inputs()]

    def states(tokens: Ints) -> Floats32:
        given = {
            "input_ids": tokens,
            "attention_mask": np.ones_like(tokens),
            "token_type_ids": np.zeros_like(tokens),
        }
        return np.asarray(session.run(None, {name: given[name] for name in wanted})[0], np.float32)

    return states


_LAYER = """
    q{n} = Gemm <transB = 1> (x{n}, {own}attention_self_query_weight, {own}attention_self_query_bias)
    k{n} = Gemm <transB = 1> (x{n}, {own}attention_self_key_weight, {own}attention_self_key_bias)
    v{n} = Gemm <transB = 1> (x{n}, {own}attention_self_value_weight, {own}attention_self_value_bias)
    queries{n} = Reshape(q{n}, shape)
    keys{n} = Reshape(k{n}, shape)
    values{n} = Reshape(v{n}, shape)
    heads{n} = com.microsoft.MultiHeadAttention <num_heads = {heads}> (queries{n}, keys{n}, values{n})
    seen{n} = Flatten <axis = 2> (heads{n})
    mixed{n} = Gemm <transB = 1> (seen{n}, {own}attention_output_dense_weight, {own}attention_output_dense_bias)
    added{n} = Add(x{n}, mixed{n})
    y{n} = LayerNormalization <epsilon = {epsilon:e}> (added{n}, {own}attention_output_LayerNorm_weight, {own}attention_output_LayerNorm_bias)
    wide{n} = Gemm <transB = 1> (y{n}, {own}intermediate_dense_weight, {own}intermediate_dense_bias)
    bent{n} = Gelu(wide{n})
    narrow{n} = Gemm <transB = 1> (bent{n}, {own}output_dense_weight, {own}output_dense_bias)
    sum{n} = Add(y{n}, narrow{n})
    x{next} = LayerNormalization <epsilon = {epsilon:e}> (sum{n}, {own}output_LayerNorm_weight, {own}output_LayerNorm_bias)
"""  # noqa: E501
_GRAPH = """
<ir_version: 9, opset_import: ["" : 20, "com.microsoft" : 1]>
bert (float[texts, tokens, {width}] embedded) => (float[texts, tokens, {width}] states) {{
    shape = Shape(embedded)
    flat = Flatten <axis = 2> (embedded)
    x0 = LayerNormalization <epsilon = {epsilon:e}> (flat, embeddings_LayerNorm_weight, embeddings_LayerNorm_bias)
    {layers}
    states = Reshape(x{depth}, shape)
}}
"""  # noqa: E501


def _bert(path: Path, config: dict[str, Any]) -> HiddenStates:
    """BERT (Devlin et al., 2019) as a graph around its weights, which then need no export."""
    tensors, depth = _tensors(path), config["num_hidden_layers"]
    sizes = {"heads": config["num_attention_heads"], "epsilon": config["layer_norm_eps"]}
    layers = (
        _LAYER.format(n=n, next=n + 1, own=f"encoder_layer_{n}_", **sizes) for n in range(depth)
    )
    text = _GRAPH.format(layers="".join(layers), depth=depth, width=config["hidden_size"], **sizes)
    model = onnx.parser.parse_model(text)
    used = {name for node in model.graph.node for name in node.input} & tensors.keys()
    weights = {name: np.asarray(tensors[name], np.float32) for name in sorted(used)}
    for name, array in weights.items():
        tensor = model.graph.initializer.add(name=name, dims=array.shape)
        tensor.data_type, tensor.data_location = tensor.FLOAT, tensor.EXTERNAL
        tensor.external_data.add(key="location", value=SAFETENSORS)
    session = _session(model.SerializeToString(), weights)
    # Most of a multilingual file is its words. Left on disk, only those in use take memory.
    words, places, kinds = (
        tensors[f"embeddings_{name}_embeddings_weight"]
        for name in ("word", "position", "token_type")
    )

    def states(tokens: Ints) -> Floats32:
        embedded = words[tokens].astype(np.float32) + kinds[0] + places[: tokens.shape[1]]
        return np.asarray(session.run(None, {"embedded": embedded})[0])

    return states


def _tensors(path: Path) -> dict[str, Array]:
    """A safetensors file is the length of a JSON header, the header, and then the numbers."""
    content = np.asarray(np.memmap(path, np.uint8, "r"))
    start = 8 + int.from_bytes(content[:8].tobytes(), "little")
    types = {"F32": "<f4", "F16": "<f2"}
    return {
        name.removeprefix("bert.").replace(".", "_"): content[start:][slice(*entry["data_offsets"])]
        .view(types[entry["dtype"]])
        .reshape(entry["shape"])
        for name, entry in json.loads(content[8:start].tobytes()).items()
        if entry.get("dtype") in types
    }
