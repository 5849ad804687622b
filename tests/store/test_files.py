import io
import json
import random
import shutil
import warnings
import zipfile

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression

import sureset
from sureset import InputError
from sureset.store.nodes import Packer
from sureset.store.records import RECORDS
from tests.simulation import classified
from tests.store import kinds

pytestmark = pytest.mark.filterwarnings("ignore::sureset.SuresetWarning")
FIRST = kinds.SAVED / "version-1"


def assert_same(found, expected):
    if isinstance(expected, dict):
        assert found.keys() >= expected.keys()
        for key, value in expected.items():
            assert_same(found[key], value)
    elif isinstance(expected, list):
        for pair in zip(found, expected, strict=True):
            assert_same(*pair)
    else:
        assert found == (pytest.approx(expected, rel=1e-7) if type(expected) is float else expected)


@pytest.mark.parametrize("folder", sorted(kinds.SAVED.iterdir()), ids=lambda path: path.name)
def test_files_of_every_format_version_give_the_same_answers(folder):
    assert_same(kinds.all_answers(folder), json.loads((folder / "answers.json").read_text()))


def test_a_model_of_version_one_takes_no_new_spelling_for_a_known_category():
    rows = pd.DataFrame({"amount": [2.0, 2.0], "area": ["n", "n "]})
    reasons = sureset.load(FIRST / "classifier.sureset").decide(rows).to_frame()["reason"]
    assert (reasons == "unseen category in area").tolist() == [False, True]


def test_saving_again_loses_nothing(tmp_path):
    for path in FIRST.glob("*.sureset"):
        sureset.save(kinds.load(path), tmp_path / path.name)
    assert kinds.all_answers(tmp_path) == kinds.all_answers(FIRST)


@pytest.fixture(scope="module")
def fresh(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fresh")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", sureset.SuresetWarning)
        kinds.save_all(folder)
    return folder


def test_every_record_is_in_some_example(fresh):
    manifests = "".join(
        json.dumps(parts(path)["manifest.json"]) for path in fresh.glob("*.sureset")
    )
    assert [name for name in RECORDS if f'"type": "{name}"' not in manifests] == []


def test_the_records_have_the_fields_that_the_format_lists():
    lines = (kinds.SAVED.parent / "records.txt").read_text().splitlines()
    listed = dict(line.split(":") for line in lines if not line.startswith("#"))
    assert {name: set(record.fields) for name, record in RECORDS.items()} == {
        name: set(fields.split()) for name, fields in listed.items()
    }


labels = st.one_of(
    st.lists(st.text(max_size=5), min_size=3, max_size=3, unique=True),
    st.lists(st.integers(-(2**62), 2**62), min_size=3, max_size=3, unique=True),
    st.just([0.5, -1.0, float("inf")]),
)


@given(labels, st.sampled_from(["hinge", "raps", "hcs"]), st.booleans(), st.integers(0, 2**70))
def test_calibrations_round_trip(tmp_path, classes, score, by_class, seed):
    proba, columns = classified(np.random.default_rng(seed), 30, digits=1)
    y = [classes[at] for at in columns]
    cal = sureset.calibrate(
        proba, y, classes=classes, nonconformity=score, by_class=by_class, smooth=True, seed=seed
    )
    sureset.save(cal, tmp_path / "file")
    again = sureset.load(tmp_path / "file")
    assert again.class_names == tuple(classes)
    assert np.array_equal(*(one.p_values(proba, row_ids=range(30)) for one in (cal, again)))


def test_a_users_function_must_be_given_again():
    path = FIRST / "own-function.sureset"
    with pytest.raises(InputError, match="nonconformity=own_score"):
        sureset.load(path)
    with pytest.raises(InputError, match="other scores"):
        sureset.load(path, nonconformity=lambda proba: 1 - proba)


def test_what_cannot_be_saved(tmp_path):
    own = sureset.ConformalClassifier(LogisticRegression(), nonconformity="hinge")
    own.fit(*classified(np.random.default_rng(0), 200))
    with pytest.raises(InputError, match="yours to pickle"):
        sureset.save(own, tmp_path / "file")
    with pytest.raises(InputError, match="can't be saved"):
        sureset.save(own.predict_set([[0, 0, 1]]), tmp_path / "file")
    assert not list(tmp_path.iterdir())


def test_no_name_from_a_training_row_is_saved(tmp_path):
    proba, y = classified(np.random.default_rng(0), 200)
    X = pd.DataFrame({"p": proba[:, 0], "name": [f"person-{at}" for at in range(200)]})
    sureset.save(sureset.ConformalClassifier(trees=3).fit(X, y), tmp_path / "file")
    assert b"person-" not in (tmp_path / "file").read_bytes()


def parts(path):
    with zipfile.ZipFile(path) as archive:
        return {
            name: np.load(io.BytesIO(archive.read(name)))
            if name.endswith(".npy")
            else json.loads(archive.read(name))
            for name in archive.namelist()
        }


def write(path, members, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, value in members.items():
            content = io.BytesIO()
            if isinstance(value, np.ndarray):
                np.save(content, value)
            else:
                content.write(value if isinstance(value, bytes) else json.dumps(value).encode())
            archive.writestr(name, content.getvalue())
    return path


def test_foreign_newer_and_truncated_files(tmp_path):
    path, members = tmp_path / "file", parts(FIRST / "policy.sureset")
    with pytest.raises(InputError, match="No such file"):
        sureset.load(path)
    path.write_text("a,b\n1,2\n")
    with pytest.raises(InputError, match="not a sureset file"):
        sureset.load(path)
    with pytest.raises(InputError, match="not a sureset file"):
        sureset.load(write(path, {"sheet.xml": b"<a/>"}))
    with pytest.raises(InputError, match="compression"):
        sureset.load(write(path, members, zipfile.ZIP_DEFLATED))
    with pytest.raises(InputError, match="other than numbers"):
        sureset.load(write(path, members | {"0.npy": np.array([{}], object)}))
    huge = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        huge, {"descr": "<f8", "fortran_order": False, "shape": (10**13,)}
    )
    with pytest.raises(InputError, match="damaged"):
        sureset.load(write(path, members | {"0.npy": huge.getvalue()}))
    members["manifest.json"]["version"] = 99
    with pytest.raises(InputError, match=r"version 99.* Upgrade"):
        sureset.load(write(path, members))
    whole = (FIRST / "policy.sureset").read_bytes()
    for length in range(4, len(whole), 97):
        path.write_bytes(whole[:length])
        with pytest.raises(InputError, match="damaged or cut short"):
            sureset.load(path)


def test_a_flipped_byte_is_noticed_or_harmless(tmp_path):
    source, chance = FIRST / "classifier.sureset", random.Random(0)
    expected, refused = kinds.answers(kinds.load(source)), 0
    for _ in range(150):
        content = bytearray(source.read_bytes())
        content[chance.randrange(len(content))] ^= 1 << chance.randrange(8)
        (tmp_path / "file").write_bytes(content)
        try:
            assert kinds.answers(sureset.load(tmp_path / "file")) == expected
        except InputError:
            refused += 1
    assert refused > 100


ODD = [
    None,
    True,
    -1,
    0,
    3,
    10**30,
    1e300,
    {"float": "nan"},
    "x",
    [],
    [[]],
    {"array": 0},
    {"same": 0},
]


def damage(members, chance):
    """Change one array or one node of the manifest, as no checksum would notice."""
    name = chance.choice([*members, *["manifest.json"] * len(members)])
    if name != "manifest.json":
        array = members[name].copy()
        if chance.random() < 0.3 or not array.size:
            members[name] = chance.choice([array[1:], array.astype("f2"), array.reshape(-1, 1)])
        else:
            odd = np.array(chance.choice([-2, -1, 0, 7, 2**31 - 1, 2**62, np.nan, np.inf, -0.0]))
            array.flat[chance.randrange(array.size)] = odd.astype(array.dtype)
            members[name] = array
        return
    places, pending = [], [members[name]]
    for node in pending:
        for key in node if isinstance(node, dict) else range(len(node)):
            places.append((node, key))
            pending += [node[key]] if isinstance(node[key], dict | list) else []
    node, key = chance.choice(places)
    node[key] = chance.choice(ODD)


@pytest.mark.parametrize("rounds", [12, pytest.param(400, marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    "source",
    sorted(kinds.SAVED.glob("*/*.sureset")),
    ids=lambda path: f"{path.parent.name}-{path.stem}",
)
def test_edited_files_give_only_clear_errors(tmp_path, source, rounds):
    chance, path, refused = random.Random(source.stem), shutil.copy(source, tmp_path), 0
    for _ in range(rounds):
        members = parts(source)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", RuntimeWarning)  # absurd numbers may overflow
            damage(members, chance)
            try:
                kinds.answers(kinds.load(tmp_path / write(tmp_path / path, members).name))
            except InputError:
                refused += 1
    assert refused


def test_shortened_probabilities_are_never_taken_for_another_calibrations():
    random = np.random.default_rng(0)
    tables = random.dirichlet(np.ones(300), (20, 300))
    calibrations = tuple(sureset.calibrate(proba, np.arange(300)) for proba in tables)
    for node in Packer().node(calibrations):
        assert "fields" in node["fields"]["probabilities"]
