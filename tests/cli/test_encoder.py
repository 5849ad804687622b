"""`--encoder`, from a fit to another machine."""

import shutil
from collections import Counter
from pathlib import Path

import huggingface_hub
import pandas as pd
import pytest
from typer.testing import CliRunner

from sureset import InputError
from sureset.cli import app
from sureset.jobs.tasks.task import Request
from sureset.models.encoder.transformer import Transformer
from sureset.web.served import ServedModel
from tests.encoders import exported, messages

FIT = "fit tickets.csv --target topic --trees 5 -o tickets.sureset"
PREDICT = "predict tickets.sureset new.parquet -o out.csv"


@pytest.fixture(autouse=True)
def tables(run):
    table, topics = messages(240)
    table.assign(topic=topics).to_csv("tickets.csv", index=False)
    messages(200, seed=1)[0].to_parquet("new.parquet", row_group_size=70)


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """A hub of one model, with an empty cache. It gives the list of what was asked of it."""
    asked, cache = [], tmp_path / "cache"

    def snapshot_download(name, revision, **options):
        asked.append((name, revision))
        return exported(cache / f"models--{name.replace('/', '--')}" / "snapshots" / ("a1" * 20))

    monkeypatch.setattr(huggingface_hub, "snapshot_download", snapshot_download)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(cache))
    return asked


def said(result):
    return " ".join(result.output.split())


def test_fit_mentions_the_option_and_downloads_nothing(run, hub):
    assert "--encoder auto" in said(run(FIT))
    assert "needs no encoder" in said(run("encoder tickets.sureset"))
    assert hub == []


def test_the_mention_is_not_crowded_out_by_many_classes(run):
    table = messages(400)[0]
    table.assign(topic=[f"topic {at % 40}" for at in range(400)]).to_csv("tickets.csv", index=False)
    assert "--encoder auto" in said(run(f"{FIT} --max-error 0.2"))


def test_only_fit_and_encoder_download(run, hub):
    assert "encoder some/model" in said(run(f"{FIT} --encoder some/model"))
    assert run("info tickets.sureset --json")["encoder"]["revision"] == "a1" * 20
    hub.clear()
    run(PREDICT)
    expected = Path("out.csv").read_text()

    shutil.rmtree("cache")
    assert "sureset encoder MODEL" in said(run(PREDICT, code=2))
    with pytest.raises(InputError, match="not on this machine"):
        ServedModel(Path("tickets.sureset"), Request())
    run("info tickets.sureset")
    assert hub == []

    for _ in range(2):
        assert "tickets.encoder now holds" in said(run("encoder tickets.sureset"))
    assert set(hub) == {("some/model", "a1" * 20)}
    shutil.rmtree("cache")
    run(PREDICT)
    assert Path("out.csv").read_text() == expected
    assert "is not this encoder" in said(run("encoder tickets.sureset -o tickets.csv", code=2))


def test_a_recalibrated_model_finds_the_encoder_of_the_one_it_came_from(run):
    run(f"{FIT} --encoder {exported(Path('first'))}")
    run("encoder tickets.sureset")
    shutil.rmtree("first")
    exported(Path("another.encoder"), seed=1)
    run("recalibrate tickets.sureset --max-error 0.2 -o march.sureset")
    assert run("predict march.sureset new.parquet -o out.csv --json")["rows"] == 200


def test_a_moved_review_can_fetch_its_encoder(run, hub):
    messages(200)[0].to_csv("open.csv", index=False)
    run("review open.csv --target topic --encoder some/model -o done.csv", code=4)
    shutil.rmtree("cache")
    assert "state.encoder now holds" in said(run("encoder done.review/state.sureset"))


@pytest.mark.slow
def test_workers_find_the_encoder_beside_the_model(run, client):
    run(f"{FIT} --encoder {exported(Path('first'))}")
    run("encoder tickets.sureset")
    shutil.rmtree("first")
    run(PREDICT)
    new = Path("new.parquet").absolute()
    run(f"predict tickets.sureset {new} -o cluster.csv --scheduler {client.scheduler.address}")
    assert Path("cluster.csv").read_text() == Path("out.csv").read_text()


def test_a_review_encodes_each_text_once_however_many_runs(run, monkeypatch):
    table, topics = messages(600, seed=2)
    table.assign(id=[f"t{at}" for at in range(600)]).to_csv("open.csv", index=False)
    counts, vectors = Counter(), Transformer.vectors
    monkeypatch.setattr(
        Transformer, "vectors", lambda self, texts: counts.update(texts) or vectors(self, texts)
    )
    review = "review open.csv --target topic --id id --max-error 0.1 -o done.csv"
    exported(Path("first"))
    run(f"{review} --encoder first", code=4)
    assert "began with --encoder" in said(run(review, code=2))
    while not Path("done.csv").exists():
        queue = pd.read_csv("done-queue.csv", dtype=str)
        queue["topic"] = topics[queue["id"].str[1:].astype(int)]
        queue.to_csv("done-queue.csv", index=False)
        assert CliRunner().invoke(app, f"{review} --encoder first").exit_code in (0, 4)
    assert counts == Counter(set(table["message"]))
    assert (pd.read_csv("done.csv")["source"] == "model").mean() > 0.5
