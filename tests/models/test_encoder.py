"""Encoders: what they compute, where they are found, and what the blend gains from them."""

import hashlib
import io
import pickle
import shutil
import subprocess
import sys
from collections import Counter
from unittest.mock import Mock

import huggingface_hub
import numpy as np
import pandas as pd
import pytest
from scipy.special import erf, softmax
from sklearn.dummy import DummyClassifier

import sureset
from sureset import ConformalClassifier, ConformalRegressor, InputError, SuresetWarning
from sureset.models.encoder import encoder as encoders
from sureset.models.encoder.encoder import NAMED, Encoder
from sureset.models.encoder.transformer import Transformer
from tests.encoders import VOCABULARY, WIDTH, bert, exported, messages, word_vectors

X, Y = messages(240)
NEW, TRUTH = messages(300, seed=1)


def unit(vector):
    return vector / np.linalg.norm(vector)


def opened(folder):
    return Encoder.asked_for(str(folder), [])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return exported(tmp_path_factory.mktemp("encoder"))


@pytest.fixture(scope="module")
def fitted(folder):
    return ConformalClassifier(encoder=folder, trees=5, max_error=0.2).fit(X, Y)


@pytest.fixture
def encoded(monkeypatch):
    """How often each text has been through an encoder."""
    counts, vectors = Counter(), Transformer.vectors
    monkeypatch.setattr(
        Transformer, "vectors", lambda self, texts: counts.update(texts) or vectors(self, texts)
    )
    return counts


def test_a_bert_runs_from_its_weights_as_the_paper_defines_it(tmp_path):
    weights, tokens = bert(tmp_path), [5, 900, 17, 5, 2_000]

    def dense(x, name):
        return x @ weights[f"{name}.weight"].T + weights[f"{name}.bias"]

    def normed(x, name):
        x = (x - x.mean(axis=1, keepdims=True)) / x.std(axis=1, keepdims=True)
        return x * weights[f"{name}LayerNorm.weight"] + weights[f"{name}LayerNorm.bias"]

    parts = {"word": tokens, "position": slice(len(tokens)), "token_type": 0}
    x = sum(weights[f"embeddings.{name}_embeddings.weight"][at] for name, at in parts.items())
    x = normed(x.astype(float), "embeddings.")
    for own in ("encoder.layer.0.", "encoder.layer.1."):
        names = (f"{own}attention.self.{name}" for name in ("query", "key", "value"))
        heads = zip(*(np.hsplit(dense(x, name), 4) for name in names), strict=True)
        seen = np.hstack([softmax(q @ k.T / 2, axis=1) @ v for q, k, v in heads])
        x = normed(x + dense(seen, f"{own}attention.output.dense"), f"{own}attention.output.")
        wide = dense(x, f"{own}intermediate.dense")
        x = x + dense(wide * (1 + erf(wide / 2**0.5)) / 2, f"{own}output.dense")
        x = normed(x, f"{own}output.")
    text = " ".join(VOCABULARY[at] for at in tokens)
    assert opened(tmp_path).vectors([text])[0] == pytest.approx(unit(x.mean(axis=0)), abs=1e-5)


def test_a_text_gets_the_same_bits_alone_as_in_a_batch(tmp_path):
    bert(tmp_path)
    texts = [*NEW["message"], None, "", "   ", "x", "word " * 100_000, "\x00 日本語 🙂"]
    together = opened(tmp_path).vectors(texts)
    alone = opened(tmp_path)
    assert np.array_equal(together, np.vstack([alone.vectors([text]) for text in texts]))
    assert not together[300:303].any()
    assert alone.vectors([]).shape == (0, WIDTH)


@pytest.mark.parametrize(
    ("settings", "pooled"),
    [
        ({}, lambda states: states.mean(axis=0)),
        ({"pooling": {"pooling_mode_cls_token": True}}, lambda states: states[0]),
        ({"pooling": {"pooling_mode": "max"}}, lambda states: states.max(axis=0)),
        ({"sentence_bert_config": {"max_seq_length": 2}}, lambda states: states[:2].mean(axis=0)),
        ({"tokenizer_config": {"model_max_length": 3}}, lambda states: states[:3].mean(axis=0)),
    ],
)
def test_pooling_and_length_come_from_the_encoders_files(tmp_path, settings, pooled):
    found = opened(exported(tmp_path, **settings)).vectors([" ".join(VOCABULARY[:5])])
    assert found[0] == pytest.approx(unit(pooled(word_vectors()[:5])), abs=1e-6)


def test_the_blend_gains_from_an_encoder_and_answers_a_row_alike_alone(fitted):
    plain = ConformalClassifier(trees=5).fit(X, Y)
    assert (plain.predict(NEW) == TRUTH).mean() < 0.8
    assert (fitted.predict(NEW) == TRUTH).mean() > 0.95
    fresh = pickle.loads(pickle.dumps(fitted))
    alone = np.vstack([fresh.predict_proba(NEW[at : at + 1]) for at in range(20)])
    assert np.array_equal(alone, fitted.predict_proba(NEW)[:20])
    assert X["message"][0].encode() not in pickle.dumps(fitted)


def test_regression_and_several_labels_gain_too(folder):
    def numbers(labels):
        return (labels == "card") * 10.0 + np.sin(np.arange(len(labels)))

    def tags(labels):
        return np.column_stack([labels == "card", labels != "loan"])

    errors, right = [], []
    for encoder in (None, folder):
        model = ConformalRegressor(encoder=encoder, trees=5).fit(X, numbers(Y))
        errors.append(np.abs(model.predict(NEW) - numbers(TRUTH)).mean())
        model = ConformalClassifier(encoder=encoder, trees=5).fit(X, tags(Y))
        right.append((model.predict(NEW) == tags(TRUTH)).mean())
    assert errors[1] < 0.6 * errors[0]
    assert right[0] < 0.85 < 0.93 < right[1]


def test_an_explanation_still_names_words(fitted):
    because = fitted.decide(NEW[:5], explain=True).to_frame()["because"]
    for text, line in zip(NEW["message"], because, strict=False):
        assert any(word in line for word in text.split()), line


def test_an_encoder_that_does_not_help_is_dropped_and_not_needed(tmp_path):
    useless = exported(tmp_path / "useless", meaning=0)
    table = X.assign(level=np.unique(Y, return_inverse=True)[1] + np.sin(np.arange(len(Y))) / 1.5)
    sureset.save(ConformalClassifier(encoder=useless, trees=20).fit(table, Y), tmp_path / "model")
    shutil.rmtree(useless)
    assert (sureset.load(tmp_path / "model").predict(table) == Y).mean() > 0.6


@pytest.mark.parametrize("method", ["split", "cv"])
def test_a_fit_encodes_each_distinct_text_once(folder, encoded, method, monkeypatch):
    monkeypatch.setattr(encoders, "_FEWEST_REMEMBERED", 10)
    table = pd.concat([X, X[:3]])
    ConformalClassifier(encoder=folder, trees=5, method=method, folds=2).fit(table, [*Y, *Y[:3]])
    assert encoded == Counter(set(X["message"]))


def test_a_review_encodes_each_text_once_and_asks_about_fewer_rows(folder, encoded):
    table, truth = messages(900, seed=2)
    plain, review = (
        sureset.Review(table, max_error=0.1, encoder=encoder).run(lambda rows: truth[rows])
        for encoder in (None, folder)
    )
    assert review.reviewed.sum() < 0.6 * plain.reviewed.sum()
    assert encoded == Counter(set(table["message"]))


def test_memory_stays_bounded_over_many_small_batches(folder, monkeypatch):
    monkeypatch.setattr(encoders, "_FEWEST_REMEMBERED", 10)
    encoder = opened(folder)
    for text in NEW["message"]:
        encoder.vectors([text])
    assert len(encoder._memory.vectors) <= 20


def test_a_long_run_shows_progress_in_a_terminal(folder, monkeypatch):
    screen = type("Terminal", (io.StringIO,), {"isatty": lambda self: True})()
    monkeypatch.setattr(sys, "stderr", screen)
    monkeypatch.setenv("TERM", "xterm")
    opened(folder).vectors(VOCABULARY[:2_500])
    assert "Encoding 2,500 texts" in screen.getvalue()


def test_a_saved_model_finds_its_own_encoder_and_refuses_another(tmp_path, monkeypatch):
    model = ConformalClassifier(encoder=exported(tmp_path / "first"), trees=5).fit(X, Y)
    sureset.save(model, path := tmp_path / "model.sureset")
    assert path.stat().st_size < (tmp_path / "first/model.onnx").stat().st_size

    def answers_alike():
        return np.array_equal(sureset.load(path).predict_proba(NEW), model.predict_proba(NEW))

    assert answers_alike()
    moved = (tmp_path / "first").rename(tmp_path / "moved")
    with pytest.raises(InputError, match=r"not on this machine.*model\.encoder.*SURESET_ENCODER"):
        answers_alike()
    exported(tmp_path / "first", seed=1)
    shutil.copytree(moved, tmp_path / "model.encoder")
    (tmp_path / "model.encoder/1_Pooling/config.json").write_text('{"pooling_mode": "cls"}')
    with pytest.raises(InputError, match="holds another one"):
        answers_alike()
    monkeypatch.setenv("SURESET_ENCODER", str(moved))
    assert answers_alike()


def test_mlflow_takes_the_encoder_along(tmp_path):
    pyfunc = pytest.importorskip("mlflow.pyfunc")
    model = ConformalClassifier(encoder=exported(tmp_path / "first"), trees=5).fit(X, Y)
    expected = model.predict(NEW)
    sureset.mlflow.save_model(model, tmp_path / "saved")
    shutil.rmtree(tmp_path / "first")
    served = pyfunc.load_model((tmp_path / "saved").rename(tmp_path / "moved"))
    assert served.predict(NEW)["top"].tolist() == expected.tolist()


@pytest.mark.parametrize(
    ("texts", "choice"),
    [
        (["wake me up at five", "play jazz", "what is the weather"], "english"),
        (["Meine Karte ist in der Post", "Was ist die Gebühr"], "multilingual"),
        (["no puedo pagar a mi amigo", "我的卡在哪里", None], "multilingual"),
        (["where is my card", *["我的卡在哪里 我还没有收到"] * 9], "multilingual"),
        (["where is my card", "donde está mi tarjeta"], "multilingual"),
        (["where is my card"] * 9 + ["donde está mi tarjeta"], "english"),
    ],
)
def test_auto_goes_by_the_language(texts, choice, monkeypatch):
    def unreachable(name, **options):
        raise OSError(f"asked for {name}")

    monkeypatch.setattr(huggingface_hub, "snapshot_download", unreachable)
    with pytest.raises(InputError, match=f"asked for {NAMED[choice]}.*give a folder"):
        Encoder.asked_for("auto", texts)


def test_slips_get_their_cause(tmp_path, folder, monkeypatch):
    def refused(match, estimator=None, encoder=folder):
        with pytest.raises(InputError, match=match):
            ConformalClassifier(estimator, encoder=encoder).fit(X, Y)

    refused("Only the blend", "forest")
    refused("your own estimator", DummyClassifier())
    refused("must be 'auto'", encoder=True)
    refused("no folder 'atuo'", encoder="atuo")
    refused("holds no encoder", encoder=tmp_path)
    refused("'Dense' step", encoder=exported(tmp_path / "a", modules=[{"type": "models.Dense"}]))
    (exported(tmp_path / "b") / "model.onnx").write_text("a pointer to the real file")
    refused("Cannot use the encoder", encoder=tmp_path / "b")
    (exported(tmp_path / "c") / "config.json").write_text("{")
    refused(r"config\.json is damaged", encoder=tmp_path / "c")
    with monkeypatch.context() as locked:
        locked.setattr(hashlib, "file_digest", Mock(side_effect=PermissionError(13, "Denied")))
        refused("Cannot read the encoder in .*: Denied")
    with pytest.warns(SuresetWarning, match="No column holds free text"):
        ConformalClassifier(encoder=folder, trees=5).fit(np.sin(np.arange(240.0))[:, None], Y)
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    refused(r"pip install '\.\[text\]'")


def test_the_runtime_is_loaded_only_once_its_telemetry_is_off(folder):
    script = f"""if True:
        import os, sys
        from sureset.models.encoder.encoder import Encoder

        class Watch:
            def find_spec(self, name, *_):
                if name == "onnxruntime.capi":
                    print(os.environ["ORT_DISABLE_TELEMETRY"])

        os.environ.pop("ORT_DISABLE_TELEMETRY", None)
        sys.meta_path.insert(0, Watch())
        Encoder.asked_for({str(folder)!r}, [])
    """
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "1\n"


def test_the_hubs_client_reports_nothing_about_the_machine(monkeypatch):
    def unreachable(name, **options):
        raise OSError(f"is quiet: {huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY}")

    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_DISABLE_TELEMETRY", False)
    monkeypatch.setattr(huggingface_hub, "snapshot_download", unreachable)
    with pytest.raises(InputError, match="is quiet: True"):
        Encoder.asked_for("english", [])


@pytest.mark.slow
def test_the_multilingual_encoder_knows_a_translation_in_any_batch():
    texts = ["Where is my card?", "Wo ist meine Karte?", "我的卡在哪里", "Spiel etwas Jazz."]
    ours = Encoder.asked_for("auto", texts)
    vectors = ours.vectors(texts)
    assert ours.name == NAMED["multilingual"]
    assert ((vectors[1:] @ vectors[0] > 0.6) == [True, True, False]).all()
    alone = pickle.loads(pickle.dumps(ours))
    assert np.array_equal(vectors, np.vstack([alone.vectors([text]) for text in texts]))


@pytest.mark.slow
def test_the_default_encoder_equals_its_published_export_in_any_batch():
    texts = ["Where is my card?", "My card has not come yet.", "Play some jazz.", "Naïve café 🙂"]
    texts += [" ".join(text.split() * times) for text in texts for times in range(2, 8)]
    ours = Encoder.asked_for("auto", texts[:2])
    vectors = ours.vectors(texts)
    assert ours.name == NAMED["english"]
    assert vectors[0] @ vectors[1] > 0.5 > vectors[0] @ vectors[2]
    assert vectors == pytest.approx(opened("Xenova/all-MiniLM-L6-v2").vectors(texts), abs=1e-5)
    alone = pickle.loads(pickle.dumps(ours))
    assert np.array_equal(vectors, np.vstack([alone.vectors([text]) for text in texts]))
