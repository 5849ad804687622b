"""The file that reviewers fill in: whole rows, and an empty column for their answers."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow as pa
import pyarrow.compute as pc

from sureset._base.errors import InputError, require
from sureset._base.labels import folded
from sureset.data.formats.atomic import refuse_overwriting
from sureset.data.formats.writing import Styling, table_writer
from sureset.data.labels import read_labels
from sureset.data.layout import Input
from sureset.data.schema.cells import flat, is_text

if TYPE_CHECKING:
    from xlsxwriter import Workbook

_NARROWEST, _WIDEST, _ANSWER_WIDTH = 9, 70, 28


def write_queue(
    path: Path,
    rows: pa.Table,
    target: str,
    *,
    inputs: Sequence[Path | str | None],
    classes: Sequence[str] = (),
    hints: Mapping[str, pa.Array] | None = None,
) -> None:
    """Write the rows in the order given, then the hints, and then an empty target column.

    Only a queue in which nobody has answered is ever replaced.
    """
    table = rows.select([name for name in rows.column_names if name != target])
    for name, column in (hints or {}).items():
        table = table.append_column(free_name(name, [*table.column_names, target]), column)
    table = table.append_column(target, pa.nulls(len(table), pa.string()))
    refuse_overwriting(path, inputs)
    if path.is_file() and path.stat().st_size:
        _remove_unanswered(path, target)
    texts = [pa.array(table.column_names), *(c for c in table.columns if is_text(c.type))]
    is_ascii = all(pc.all(pc.string_is_ascii(text), min_count=0).as_py() for text in texts)
    styling = Styling(not is_ascii, partial(_as_form, table, classes))
    with table_writer(path, inputs=inputs, styling=styling) as writer:
        writer.write(table)


def free_name(name: str, taken: Sequence[str]) -> str:
    """A name for a column of ours that none of the user's has."""
    while folded(name) in map(folded, taken):
        name = f"sureset_{name}"
    return name


def require_closed(path: Path) -> None:
    """Excel and LibreOffice leave a lock beside an open file, and would save over a new one."""
    for lock in (f"~${path.name}", f".~lock.{path.name}#"):
        require(
            not path.with_name(lock).exists(),
            f"{path} is open in a spreadsheet, so it is left as it is. Save it, close it and run "
            f"this again. If nobody has it open, delete {path.with_name(lock)}.",
        )


def _remove_unanswered(path: Path, target: str) -> None:
    require_closed(path)
    try:
        answers = read_labels(Input(path).open([target]).read(), target)
    except InputError:
        answers = None
    require(
        answers is not None and answers.null_count == len(answers),
        f"{path} is not an empty queue, and what it holds would be lost. Move it, or give "
        "--queue another name.",
    )
    try:
        path.unlink()
    except OSError as error:
        raise InputError(
            f"Cannot replace {path}: {error.strerror}. If it is open, close it and run this again."
        ) from error


def _as_form(table: pa.Table, classes: Sequence[str], book: "Workbook") -> None:
    """Columns wide enough to read, and answers that stay as typed and come from a list."""
    (sheet,), last = book.worksheets(), table.num_columns - 1
    wrapped = book.add_format({"text_wrap": True, "valign": "top"})
    for at, name in enumerate(table.column_names[:last]):
        cells = flat(table[at])
        longest = pc.max(pc.utf8_length(cells)).as_py() if cells.type == pa.string() else None
        width = min(max(longest or 0, len(name), _NARROWEST) + 2, _WIDEST)
        sheet.set_column(at, at, width, wrapped)
    answer = {"num_format": "@" if classes else "General", "bg_color": "#FFF8DC", "valign": "top"}
    sheet.set_column(last, last, _ANSWER_WIDTH, book.add_format(answer))
    sheet.ignore_errors({"number_stored_as_text": "A1:XFD1048576"})
    if classes and len(table):
        choices = book.add_worksheet("labels")
        choices.hide()
        for at, label in enumerate(classes):
            choices.write_string(at, 0, label)
        listed = {"validate": "list", "source": f"=labels!$A$1:$A${len(classes)}"}
        sheet.data_validation(1, last, len(table), last, listed | {"show_error": False})
