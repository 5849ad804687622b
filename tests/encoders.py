"""Tiny encoders in folders, and messages whose class only such an encoder can tell."""

import json

import numpy as np
import onnx
import pandas as pd

WORDS, TOPICS, WIDTH = 3_000, 3, 16
_random = np.random.default_rng(0)
VOCABULARY = sorted({"".join(_random.choice(list("bdfgklmnprstvz"), 7)) for _ in range(WORDS)})


def messages(rows, seed=0):
    """Each has words of one topic, spelled at random, and so many that few come twice."""
    random = np.random.default_rng(seed)
    topics = random.integers(TOPICS, size=rows)
    texts = [
        " ".join(random.choice(VOCABULARY[at::TOPICS], random.integers(4, 7))) for at in topics
    ]
    return pd.DataFrame({"message": texts}), np.array(["bill", "card", "loan"])[topics]


def write_settings(folder, **settings):
    tokens = {word: at for at, word in enumerate([*VOCABULARY, "[UNK]"])}
    settings["tokenizer"] = {
        **dict.fromkeys(("truncation", "padding", "normalizer", "post_processor", "decoder")),
        "version": "1.0",
        "added_tokens": [],
        "pre_tokenizer": {"type": "Whitespace"},
        "model": {"type": "WordLevel", "vocab": tokens, "unk_token": "[UNK]"},
    }
    (folder / "1_Pooling").mkdir(parents=True, exist_ok=True)
    for name, content in settings.items():
        name = "1_Pooling/config" if name == "pooling" else name
        (folder / f"{name}.json").write_text(json.dumps(content))


def word_vectors(seed=0, meaning=2.0):
    table = np.random.default_rng(seed).normal(size=(len(VOCABULARY) + 1, WIDTH))
    table[np.arange(len(table)), np.arange(len(table)) % TOPICS] += meaning
    return table.astype(np.float32)


def exported(folder, seed=0, meaning=2.0, **settings):
    """An ONNX export whose hidden states are just its words' vectors."""
    write_settings(folder, **settings)
    model = onnx.parser.parse_model(
        f"""<ir_version: 9, opset_import: ["" : 17]>
        tiny (int64[b, t] input_ids, int64[b, t] attention_mask) => (float[b, t, {WIDTH}] states)
        {{ states = Gather(table, input_ids) }}"""
    )
    model.graph.initializer.append(
        onnx.numpy_helper.from_array(word_vectors(seed, meaning), "table")
    )
    onnx.save(model, folder / "model.onnx")
    return folder


def bert(folder, layers=2, heads=4):
    """A BERT with random weights, in a safetensors file. It returns them."""
    random, sizes = np.random.default_rng(0), {"embeddings.LayerNorm": (WIDTH,)}
    for own in (f"encoder.layer.{n}." for n in range(layers)):
        for name in ("self.query", "self.key", "self.value", "output.dense"):
            sizes[f"{own}attention.{name}"] = (WIDTH, WIDTH)
        sizes[f"{own}intermediate.dense"], sizes[f"{own}output.dense"] = (40, WIDTH), (WIDTH, 40)
        sizes[f"{own}attention.output.LayerNorm"] = sizes[f"{own}output.LayerNorm"] = (WIDTH,)
    shapes = {f"{name}.weight": size for name, size in sizes.items()}
    shapes |= {f"{name}.bias": size[:1] for name, size in sizes.items()}
    for name, rows in {"word": len(VOCABULARY) + 1, "position": 32, "token_type": 2}.items():
        shapes[f"embeddings.{name}_embeddings.weight"] = (rows, WIDTH)
    weights = {name: random.normal(0, 0.5, shape).astype("<f4") for name, shape in shapes.items()}
    header, filled = {}, 0
    for name, array in weights.items():
        ends = [filled, filled := filled + array.nbytes]
        header[name] = {"dtype": "F32", "shape": array.shape, "data_offsets": ends}
    config = {
        "model_type": "bert",
        "hidden_act": "gelu",
        "layer_norm_eps": 1e-12,
        "hidden_size": WIDTH,
        "num_hidden_layers": layers,
        "num_attention_heads": heads,
        "max_position_embeddings": 32,
    }
    write_settings(folder, config=config)
    text = json.dumps(header).encode()
    (folder / "model.safetensors").write_bytes(
        b"".join([len(text).to_bytes(8, "little"), text, *(w.tobytes() for w in weights.values())])
    )
    return weights
