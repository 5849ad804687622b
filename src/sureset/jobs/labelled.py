"""Reading a whole labelled table, and catching the usual slips in it."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from sureset._base.columns import FeatureTable
from sureset._base.display import amount
from sureset._base.errors import InputError, listing, require, warn
from sureset._base.inputs import Array, Bools, Ints
from sureset._base.labels import Label, factorize, folded
from sureset.data.formats.chunks import Chunk
from sureset.data.labels import LabelLists, check_spellings, read_labels
from sureset.data.layout import Input, Layout, find_columns
from sureset.data.schema.column import DATE
from sureset.data.schema.kinds import learn_kinds
from sureset.data.schema.numbers import looks_numeric
from sureset.data.schema.schema import Parsed, Schema, parse_files
from sureset.data.schema.screening import screen_file
from sureset.evaluation.fairness import DRAW_COLUMN
from sureset.jobs.rows import (
    distinct_ids,
    is_filled,
    number_schema,
    numeric_targets,
    read_filled,
    refuse_vast,
    weights_in,
)
from sureset.jobs.summary import Summary
from sureset.jobs.wording import strata_as_feature, unlabelled
from sureset.models.base import Learner, ModelInput
from sureset.pipeline.fitting.calibrator import Calibrator
from sureset.pipeline.fitting.labelled import LabelledRows
from sureset.pipeline.fitting.splitting import Timeline

MOST_CLASSES = 10_000
_NO_TIME = "none"
_MANY_VALUES, _FEW_ROWS_EACH = 50, 10


@dataclass(frozen=True, kw_only=True)
class Roles:
    """Which columns are what, as the user typed them."""

    target: str
    ids: tuple[str, ...] = ()
    groups: str | None = None
    strata: str | None = None
    time: str | None = None
    weights: str | None = None
    logits: bool = False
    features: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    keep: tuple[str, ...] = ()
    categories: tuple[str, ...] = ()
    text: tuple[str, ...] = ()


@dataclass(frozen=True)
class KnownOutcomes:
    """The outcomes of a table's rows that have one, and which rows those are."""

    y: Array | pa.Array
    rows: Bools
    classes: tuple[Label, ...] | None = None
    """The classes, labels or targets in order, where `y` alone doesn't settle that."""


class LabelledTable:
    """A table in memory, with each role matched to its column."""

    def __init__(self, data: Input, roles: Roles) -> None:
        self.data, self.source = data, data.open([roles.target])
        source = self.source
        self.name = Path(source.name).name  # a report gets passed on, so it shows no folders
        self.targets = find_columns(source, [roles.target], "--target")
        require(self.targets, "Name the column to predict with --target.")
        self.target = ",".join(self.targets)
        self.groups = roles.groups and source.find(roles.groups, "--groups")
        self.strata = roles.strata and source.find(roles.strata, "--strata")
        self.weights = roles.weights and source.find(roles.weights, "--weights")
        self.logits = roles.logits
        self.is_timeless = roles.time == _NO_TIME and _NO_TIME not in source.columns
        self.time = (
            roles.time and source.find(roles.time, "--time") if not self.is_timeless else None
        )
        self.ids = find_columns(source, roles.ids, "--id")
        named = find_columns(source, roles.features, "--features")
        self.trusted = {*named, *find_columns(source, roles.keep, "--keep")}
        self.categories = find_columns(source, roles.categories, "--categories")
        self.text = find_columns(source, roles.text, "--text")
        self._outcomes: Schema | None = None
        parts = {*self.trusted, *self.text, self.groups, self.strata, self.time, self.weights}
        require(
            parts.isdisjoint(self.targets),
            f"{self.target!r} is the target, so it can't play another part too.",
        )
        ignored = source.with_namesakes(find_columns(source, roles.ignore, "--ignore"))
        others = {*self.targets, self.groups, self.weights, DRAW_COLUMN, *self.ids, *ignored}
        self.candidates = [name for name in named or source.columns if named or name not in others]
        self.inputs = [name for name in self.candidates if name not in (self.strata, self.time)]
        """The candidates that may hold another model's output."""
        self.chunk: Chunk = source.read()
        require(len(self.chunk.table), f"{source.name} has a header but no rows.")

    def outcomes(self, task: str) -> KnownOutcomes:
        """The outcomes to train a model on."""
        require(
            task != "answers",
            "Answers come from a system of your own, so there is nothing to train. Use sureset "
            "calibrate --task answers.",
        )
        if task == "classification":
            return KnownOutcomes(*self.class_labels())
        if task == "multilabel":
            lists = LabelLists(self.chunk, self.target)
            return label_matrix(lists, tuple(lists.labels(())))
        is_joint = task == "joint"
        require(self.targets[1:] or not is_joint, "Name at least two targets, as in --target a,b.")
        return KnownOutcomes(*self.numbers(), self.targets if is_joint else None)

    def class_labels(self) -> tuple[pa.Array, Bools]:
        """The labels of the rows that have one, and which rows those are."""
        cells = read_labels(self.chunk, self.target)
        labels, distinct = cells.drop_null(), cells.drop_null().unique()
        column = f"The target {self.target!r}"
        require(len(distinct), f"{column} is blank in every row. Give labelled rows.")
        require(
            len(distinct) > 1,
            f"{column} has only one class, {listing(distinct.to_pylist())}. Give rows of at "
            "least two, or name another column.",
        )
        is_sparse = len(labels) < _FEW_ROWS_EACH * len(distinct)
        if len(distinct) > _MANY_VALUES and looks_numeric(distinct).true_count == len(distinct):
            is_whole = all(text.lstrip("-").isdecimal() for text in distinct[:1000].to_pylist())
            if self.target not in self.categories and (
                is_sparse or not is_whole or len(distinct) >= 4 * _MANY_VALUES
            ):
                raise InputError(
                    f"{column} holds {len(distinct):,} different numbers. To predict a number, "
                    "use --task regression; if they are classes, name it with --categories."
                )
        require(
            len(distinct) <= MOST_CLASSES,
            f"{column} has {len(distinct):,} classes, and the limit is {MOST_CLASSES:,}. "
            "Merge rare classes, or name another column.",
        )
        require(
            len(labels) < 20 or len(distinct) < 0.9 * len(labels) or self.target in self.categories,
            f"{column} has a different value in nearly every row. Name the column of labels.",
        )
        check_spellings(cells, self.chunk, self.target)
        return labels, is_filled(cells)

    def numbers(self) -> tuple[Array, Bools]:
        """The numeric target, or rows by several, and which rows have every value."""
        self._outcomes = self.number_schema(self.targets)
        values, has_value = numeric_targets(self.chunk, self.targets, self.data, self.layout())
        require(len(values), f"The target {self.target!r} is blank in every row.")
        return values if self.targets[1:] else values[:, 0], has_value

    def number_schema(self, names: Sequence[str]) -> Schema:
        """How this table spells some columns that must hold numbers."""
        return number_schema(self.chunk, names, self.data)

    def features(
        self, known: KnownOutcomes, *, reads_prose: bool = False
    ) -> tuple[FeatureTable, Summary]:
        """The labelled rows' features, without the columns that would only mislead a model."""
        require(self.candidates, f"{self.source.name} has no column left to predict from.")
        y, has_outcome = known.y, known.rows
        screened = screen_file(
            self.data.cells(self.chunk),
            self.data.files(self.chunk),
            self.candidates,
            y if isinstance(y, np.ndarray) else factorize(y, "y")[0],
            has_outcome,
            keep=self.trusted,
            categories=self.categories,
            text=self.text,
            recurring=[name for name in self.candidates if name == self.time],
            reads_prose=reads_prose,
        )
        X, notes, left_out = screened.features, screened.notes, screened.left_out
        refuse_vast(self.chunk, X, kept=np.flatnonzero(has_outcome))
        for note in notes:
            warn(note)
        summary = Summary(facts={"features": X.names, "left_out": left_out}, notes=notes)
        if self.strata and self.strata in X.schema.names:
            summary += Summary(notes=[strata_as_feature(self.strata)])
        summary += unlabelled(int(np.count_nonzero(~has_outcome)))
        # A tree draws its columns by position, and an export's order must not change the model.
        by_name = sorted(range(X.width), key=[(folded(n), n) for n in X.schema.names].__getitem__)
        return replace(X, training_order=tuple(by_name)), summary

    def layout(self, schema: Schema | None = None) -> Layout:
        return Layout(
            schema,
            self.target,
            self.ids,
            self.strata or None,
            self.data.stated,
            self._outcomes,
            self.groups or None,
            self.weights or None,
        )

    def labelled_rows(
        self,
        task: Calibrator,
        learner: Learner,
        X: ModelInput,
        known: KnownOutcomes,
        output: Sequence[str] = (),
    ) -> LabelledRows:
        """The rows to fit, with their groups, strata, ids, weights and time.

        `output` names the columns of `X`, where that is another model's output.
        """
        rows = known.rows
        table = LabelledRows.of(
            learner,
            X,
            task.target(known.y, known.classes),
            groups=self.labels(self.groups, "--groups", rows),
            strata=self.labels(self.strata, "--strata", rows),
            ids=distinct_ids(self.chunk, self.ids, rows),
            weights=weights_in(self.chunk, self.weights, self.data, rows) if self.weights else None,
            time=self._timeline(self.time, rows) if self.time else None,
        )
        read = getattr(X, "names", None) or output
        others = set(self.source.columns).difference(
            read, self.targets, [self.weights, DRAW_COLUMN]
        )
        unread = {
            name: partial(self._unread, name, np.flatnonzero(rows))
            for name in self.source.columns
            if name in others
        }
        return replace(table, unread=unread, is_timeless=self.is_timeless)

    def _unread(self, name: str, labelled: Ints, rows: Ints) -> Parsed | None:
        """Some labelled rows of a column that no model reads, and so may hold anything."""
        with suppress(InputError):
            some = self.chunk.table.select([name]).take(labelled[rows])
            cells = replace(self.data.cells(self.chunk), table=some, find=list)
            column = learn_kinds(cells, [name]).columns[name]
            # Ids are given out as time passes, so their order is no reason to doubt that it does.
            if column.kind == DATE or name not in (*self.ids, self.groups):
                return parse_files([column], [cells])[0][0]
        return None

    def labels(self, name: str | None, role: str, rows: Bools) -> pa.Array | None:
        """Some rows of the column that plays this part, if one does."""
        return read_filled(self.chunk, name, role).filter(pa.array(rows)) if name else None

    def _timeline(self, name: str, has_outcome: Bools) -> Timeline:
        whole, files = self.data.cells(self.chunk), self.data.files(self.chunk)
        no_target = np.zeros(np.count_nonzero(has_outcome), np.int64)
        read = screen_file(whole, files, [name], no_target, has_outcome, keep=[name])
        return Timeline.of_column(read.features, 0, name)


def label_matrix(lists: LabelLists, names: tuple[str, ...]) -> KnownOutcomes:
    """Multi-label outcomes, as rows by labels."""
    truth, has_labels = lists.matrix(names)
    require(truth.any(), "No row of the target has a label. Give some rows that do.")
    if truth.any(axis=1).all() and not has_labels.all():
        warn(
            f"The labels of {amount(int((~has_labels).sum()))} are blank, which is read as "
            "not yet labelled, and every other row has a label. If a blank means that no label "
            "applies, write [] there and run this again: the promises do not cover such rows."
        )
    return KnownOutcomes(truth, has_labels, names)
