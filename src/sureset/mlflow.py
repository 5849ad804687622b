"""An MLflow flavour whose `predict` gives the columns of `sureset predict`.

MLflow's scikit-learn flavour would serve an estimator's `predict`, and so answer the rows that the
rule sends to review. This one holds the model file and any encoder, and no pickle.
"""

import shutil
import sys
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import pandas as pd
import pyarrow as pa

from sureset import __version__
from sureset._base.display import Result
from sureset._base.errors import InputError, how_to_install, require
from sureset.data.layout import Input
from sureset.jobs.job import Job
from sureset.jobs.predict import answer_table
from sureset.jobs.tasks.task import Request
from sureset.models.blend.model import encoder_of
from sureset.models.encoder.encoder import folder_beside
from sureset.pipeline.predictor import Predictor
from sureset.store.files import read_file, save

try:
    from mlflow import pyfunc
    from mlflow.models import Model, ModelSignature
    from mlflow.models.model import ModelInfo
    from mlflow.types import ColSpec, DataType, ParamSchema, ParamSpec, Schema
    from mlflow.types.schema import AnyType, Array
except ImportError:
    raise InputError(f"MLflow is not installed. {how_to_install('mlflow')}") from None

if TYPE_CHECKING:
    from sureset.pipeline.estimator import ConformalEstimator

__all__ = ["log_model", "save_model"]

_MODEL_FILE = "model.sureset"


def save_model(
    model: "ConformalEstimator | Result | Path | str",
    path: Path | str,
    *,
    partial: bool = False,
    mlflow_model: Model | None = None,
) -> None:
    """Write a model as a folder that MLflow can load, serve and register.

    Parameters
    ----------
    model : fitted estimator, policy, calibration or path
        Whatever `sureset.save` takes, or a file that it or a command wrote.
    path : path
        A new or empty folder.
    partial : bool, default False
        Judge each row on its own, as an engine that divides a batch needs. A call can change this,
        as in ``predict(rows, params={"partial": True})``.
    mlflow_model : mlflow.models.Model, optional
        The description to add to. `log_model` gives it.

    Examples
    --------
    >>> import mlflow, tempfile, sureset
    >>> rows = pd.DataFrame({"no": [0.9, 0.2] * 10, "yes": [0.1, 0.8] * 10})
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     save_model(sureset.calibrate(rows, ["no", "yes"] * 10), folder)
    ...     mlflow.pyfunc.load_model(folder).predict(rows[:2])["top"].tolist()
    ['no', 'yes']
    """
    folder, described = Path(path), mlflow_model or Model()
    require(
        not folder.exists() or (folder.is_dir() and not any(folder.iterdir())),
        f"{folder} is already there. Give a new or empty folder.",
    )
    with TemporaryDirectory() as scratch:  # a model that is refused leaves no folder behind
        file = Path(scratch, _MODEL_FILE)
        if isinstance(model, Path | str):
            models = Predictor.of(read_file(model)).models
            shutil.copyfile(model, file)
        else:
            save(model, file)
            models = model._fitted().models if hasattr(model, "_fitted") else ()
        if encoder := encoder_of(models):
            encoder.copy_to(folder_beside(file))
        described.signature = _load_pyfunc(file).signature(partial)
        shutil.copytree(scratch, folder, dirs_exist_ok=True)
    described.add_flavor("sureset", sureset_version=__version__, data=_MODEL_FILE)
    pyfunc.add_to_model(described, loader_module=__name__, data=_MODEL_FILE)
    described.save(str(folder / "MLmodel"))


def log_model(
    model: "ConformalEstimator | Result | Path | str",
    name: str = "model",
    *,
    partial: bool = False,
    registered_model_name: str | None = None,
) -> ModelInfo:
    """Log a model to MLflow's current experiment, as `save_model` writes it.

    Parameters
    ----------
    model, partial
        As for `save_model`.
    name : str, default "model"
        The logged model's name.
    registered_model_name : str, optional
        Also register it under this name.

    Returns
    -------
    mlflow.models.model.ModelInfo
        Its `model_uri` is what `mlflow.pyfunc.load_model` takes.

    Examples
    --------
    >>> log_model("loans.sureset").model_uri  # doctest: +SKIP
    """
    return Model.log(
        artifact_path=None,
        flavor=sys.modules[__name__],
        name=name,
        registered_model_name=registered_model_name,
        model=model,
        partial=partial,
    )


class _Answering:
    """What MLflow calls."""

    def __init__(self, predictor: Predictor) -> None:
        self._predictor = predictor

    def predict(self, rows: pd.DataFrame, params: Mapping[str, Any] | None = None) -> pd.DataFrame:
        given = params or {}
        table = self._answered(rows, given.get("partial", False), given.get("allow_drift", False))
        columns = {name: _plain(table[name]) for name in table.column_names}
        frame = pa.table(columns).to_pandas(integer_object_nulls=True).set_axis(rows.index)
        # MLflow casts Spark's labels to text, which would make "None" a decision.
        blank = "" if _is_in_spark() else None
        for field in table.schema:
            if pa.types.is_dictionary(field.type):
                labels = frame[field.name].astype(object)
                frame[field.name] = labels.where(labels.notna(), blank)
        return frame

    def signature(self, partial: bool) -> ModelSignature:
        job = Job(self._predictor, Input({}), Request())
        layout = job.layout
        needed = dict.fromkeys([*job.schema.names, *filter(None, (layout.strata, layout.weights))])
        # The model reads each cell as it reads a file's. MLflow's own types would refuse whole
        # numbers in a column of floats, and dates or amounts that are spelled as text.
        inputs = [ColSpec(AnyType(), name) for name in needed]
        inputs += [ColSpec(AnyType(), name, False) for name in layout.ids if name not in needed]
        no_rows = pd.DataFrame(columns=list(dict.fromkeys([*needed, *layout.ids])), dtype=str)
        answers = self._answered(no_rows, True, False).drop_columns(list(layout.ids))
        outputs = [ColSpec(_type_of(field.type), field.name, False) for field in answers.schema]
        switches = {"partial": partial, "allow_drift": False}
        params = [ParamSpec(name, DataType.boolean, usual) for name, usual in switches.items()]
        return ModelSignature(Schema(inputs), Schema(outputs), ParamSchema(params))

    def _answered(self, rows: pd.DataFrame, partial: bool, allow_drift: bool) -> pa.Table:
        job = Job(self._predictor, Input(rows), Request(allow_drift=allow_drift))
        tables: list[pa.Table] = []
        if partial:
            for chunk in job.open().chunks(job.chunk_rows):
                answers = job.predictor.answer(job.read(chunk), job.request)
                tables.append(job.with_ids(chunk, answers.columns()))
        else:
            answer_table(job, tables.append)
        return pa.concat_tables(tables)


def _load_pyfunc(path: Path | str) -> _Answering:
    return _Answering(Predictor.of(read_file(path)))


def _is_in_spark() -> bool:
    spark = sys.modules.get("pyspark")
    return bool(spark and spark.TaskContext.get())


def _plain(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Labels as themselves, since MLflow and Spark have no type for categories."""
    return column.cast(_without_codes(column.type))


def _without_codes(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_list(kind):
        return pa.list_(_without_codes(kind.value_type))
    return kind.value_type if pa.types.is_dictionary(kind) else kind


def _type_of(kind: pa.DataType) -> DataType | Array:
    """Labels count as text, the one type that Spark can leave empty."""
    if pa.types.is_list(kind):
        return Array(_type_of(kind.value_type))
    if pa.types.is_boolean(kind):
        return DataType.boolean
    if pa.types.is_integer(kind):
        return DataType.long
    return DataType.double if pa.types.is_floating(kind) else DataType.string
