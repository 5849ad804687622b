"""`predict`: a model's answers for a table of any size."""

import os
import pickle
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import IO

import pyarrow as pa

from sureset._base.display import amount
from sureset._base.errors import InputError, listing, require
from sureset._base.inputs import Array
from sureset._base.rates import Counts
from sureset.certification.outcomes import DecisionCounts
from sureset.certification.standing import parts_of
from sureset.conformal.regions import PredictorOutput
from sureset.data.formats.chunks import Chunk
from sureset.data.formats.writing import table_writer
from sureset.data.layout import Input
from sureset.jobs.audit_queue import USUAL_AUDIT, queue_part, write_audit_queue
from sureset.jobs.counts import CountsList, InputCounts, PredictCounts
from sureset.jobs.job import Job, Runner, run_here
from sureset.jobs.summary import Summary, alert
from sureset.jobs.tasks.task import Request
from sureset.models.base import Progress, no_progress
from sureset.pipeline.answering import Answers, Judgement
from sureset.pipeline.predictor import Predictor

_HELD_IN_MEMORY = 32 << 20
# With more numbers to a row, the model's output would take far more disk than the answers do.
_WIDEST_HELD = 128
_BECAUSE = (
    "The column 'because' has the values that most moved each answer, compared with a usual row. "
    "A + speaks for the answer or raises it, and a - does the reverse. It carries no promise."
)


def predict(
    model: Predictor | Path | str,
    data: Input,
    output: Path | str,
    request: Request,
    *,
    run: Runner = run_here,
    on_progress: Progress = no_progress,
    queue: Path | None = None,
) -> Summary:
    """Write one row for each input row, in order. A broken batch writes nothing."""
    if queue:
        require(queue.resolve() != Path(output).resolve(), "--queue and -o need a name each.")
        request = replace(request, audit=USUAL_AUDIT if request.audit is None else request.audit)
    job = Job(model, data, request)
    with table_writer(output, inputs=job.files) as writer:
        found = answer_table(job, writer.write, run=run, on_progress=on_progress, queue=queue)
    rows, where = found["rows"], "standard output" if str(output) == "-" else output
    closing = [f"Wrote {amount(rows)} to {where}."]
    if job.predictor.policy and rows:
        closing.append(job.task.how_to_act)
    written = Summary(facts={"rows": rows, "output": str(output)}, closing=closing)
    return written + found + Summary(notes=[_BECAUSE] if request.explain else [])


def answer_table(
    job: Job,
    write: Callable[[pa.Table], object],
    *,
    run: Runner = run_here,
    on_progress: Progress = no_progress,
    queue: Path | None = None,
) -> Summary:
    """Give `write` the answers, chunk by chunk, and say what they come to.

    Only the whole batch shows whether it is broken or its class mix has moved, so nothing is
    written until then. Where that changes any answer, the rows are answered a second time, from
    what the model said of them the first time.
    """
    source = job.open()

    def answer_all(
        keep: Callable[[pa.Table], object], judgement: Judgement | None
    ) -> PredictCounts[Counts]:
        total: PredictCounts[Counts] | None = None
        work = partial(_answer_chunk, job, outputs, judgement, bool(queue))
        for table, counts in run(work, job, source):
            keep(table)
            total = counts if total is None else total + counts
            on_progress("Predicting", total.inputs.rows, source.rows)
        assert total is not None, "Even an empty table has a chunk."
        return total

    temporary = partial(SpooledTemporaryFile, _HELD_IN_MEMORY)
    with temporary() as file, temporary() as other:
        spool, is_narrow = (
            _HeldTables(file),
            _width(job.predictor) <= _WIDEST_HELD or job.request.explain,
        )
        is_held = run is run_here and is_narrow and not job.predictor.reads_output
        outputs = _HeldOutputs(other) if is_held else None
        total = answer_all(spool.write, None)
        about_input = job.input_summary(total.inputs, stop_if_broken=not job.request.allow_drift)
        judgement = job.predictor.judge(total.to_judge, job.request)
        if judgement.changes_answers:
            total = answer_all(write, judgement)
        else:
            for table in spool:
                write(table)
    rows, task = total.inputs.rows, job.task
    promised = task.promised(rows > 0 and not (total.inputs.uncovered or judgement.strange))
    answers = _lapses(judgement) + task.summarise(total, judgement)
    if queue:
        answers += write_audit_queue(job, queue, total.queue)
    return Summary(facts={"rows": rows}) + promised + answers + about_input


def _answer_chunk(
    job: Job,
    outputs: "_HeldOutputs | None",
    judgement: Judgement | None,
    has_queue: bool,
    chunk: Chunk,
) -> tuple[pa.Table, PredictCounts[Counts]]:
    batch, predictor = job.read(chunk), job.predictor
    earlier = outputs.read(chunk) if outputs and judgement else None
    answers = predictor.answer(batch, job.request, earlier=earlier)
    if outputs and not judgement:
        outputs.write(chunk, answers)
    if judgement is not None:
        answers = answers.under(judgement)
    columns, decisions = answers.columns(), answers.decisions
    table = job.with_ids(chunk, columns)
    counts = PredictCounts(
        InputCounts.of(job.predictor, answers.batch),
        answers.counts(),
        CountsList.of(map(DecisionCounts.of, () if decisions is None else parts_of(decisions))),
        job.task.count_regions(answers, columns),
        [queue_part(job, chunk, answers, table)] if has_queue else [],
    )
    return table, counts


def _width(predictor: Predictor) -> int:
    outcomes = getattr(predictor.calibration, "_outcome_names", None) or ()
    return max(len(outcomes), 1) * len(predictor.models)


def _lapses(judgement: Judgement) -> Summary:
    """An alert for each rule whose certificate no longer applies, and for strange rows."""
    summary = Summary(facts={"strange_rows": judgement.strange})
    if notice := judgement.strange_notice:
        summary += alert(notice)
    mix, by_notice = judgement.mix, defaultdict(list)
    for label in mix.notices:
        by_notice[mix.standings[label]._notice(mix.allow_drift)].append(label)
        summary += Summary(mix.standings[label]._details())
    for said, labels in by_notice.items():
        shared = f"For the labels {listing(labels)}: {said}"
        summary += alert(shared if labels[1:] else mix.notices[labels[0]])
    return summary


class _HeldTables:
    """Tables that wait in a temporary file, in order."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._tables = file, 0

    def write(self, table: pa.Table) -> None:
        with pa.ipc.new_stream(self._file, table.schema) as stream:
            stream.write_table(table)
        self._tables += 1

    def __iter__(self) -> Iterator[pa.Table]:
        self._file.seek(0)
        return (pa.ipc.open_stream(self._file).read_all() for _ in range(self._tables))


class _HeldOutputs:
    """What the model said of each chunk, which waits in a temporary file."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._places: dict[tuple[int, int], int] = {}

    def write(self, chunk: Chunk, answers: Answers) -> None:
        self._places[chunk.first_row, len(chunk.table)] = self._file.seek(0, os.SEEK_END)
        pickle.dump((answers.output, answers.because), self._file, pickle.HIGHEST_PROTOCOL)

    def read(self, chunk: Chunk) -> tuple[PredictorOutput, Array | None]:
        place = self._places.get((chunk.first_row, len(chunk.table)))
        if place is None:
            raise InputError("The table changed while it was being read. Run the command again.")
        self._file.seek(place)
        output, because = pickle.load(self._file)
        return output, because
