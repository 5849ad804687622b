"""The options that several commands share, and the groups in which commands take them."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, get_args, get_origin

import typer

if TYPE_CHECKING:  # --help imports no numeric library
    from sureset.data.layout import Input


@dataclass(frozen=True)
class OptionGroup:
    """Each field is an option. A command takes them all with one parameter of the group's type."""

    def settings(self) -> dict[str, Any]:
        """The values as the library takes them. One that is None is left to its default there."""
        return {
            name: tuple(value) if isinstance(value, list) else value
            for name, value in (vars(self) | self._parsed()).items()
            if value is not None
        }

    def _parsed(self) -> dict[str, object]:
        """The values that the library takes in another form than they are typed in."""
        return {}


class Without:
    """In `Annotated[group, Without(...)]`, the group's options that a command doesn't offer."""

    def __init__(self, *names: str) -> None:
        self.names = names


def with_groups_spelled_out(command: Callable[..., None]) -> Callable[..., None]:
    """The command as Typer needs it: with a parameter for each option of each group."""
    parameters: list[inspect.Parameter] = []
    groups: dict[str, tuple[type[OptionGroup], list[str]]] = {}
    for name, parameter in inspect.signature(command).parameters.items():
        hint = parameter.annotation
        kind, *marks = get_args(hint) if get_origin(hint) is Annotated else [hint]
        if not (inspect.isclass(kind) and issubclass(kind, OptionGroup)):
            parameters.append(parameter)
            continue
        left_out = {option for mark in marks for option in mark.names}
        offered = [field for field in fields(kind) if field.name not in left_out]
        groups[name] = kind, [field.name for field in offered]
        parameters += [
            parameter.replace(name=field.name, annotation=field.type, default=field.default)
            for field in offered
        ]

    # Click keeps only the last of a repeated option, which would drop a column in silence.
    joined = {parameter.name for parameter in parameters if _is_one_column(parameter.annotation)}
    parameters = [
        one.replace(annotation=Annotated[list[str] | None, get_args(one.annotation)[1]])
        if one.name in joined
        else one
        for one in parameters
    ]

    @functools.wraps(command)
    def run(**given: Any) -> None:
        given |= {name: ",".join(dict.fromkeys(given[name])) for name in joined if given[name]}
        gathered = {
            name: kind(**{option: given.pop(option) for option in options})
            for name, (kind, options) in groups.items()
        }
        command(**given, **gathered)

    vars(run)["__signature__"] = inspect.Signature(parameters)
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run


def _is_one_column(hint: object) -> bool:
    kind, shown = get_args(hint)
    return kind in (str, str | None) and shown.metavar == "COLUMN"


def option(metavar: str | None, text: str, *names: str, panel: str | None = None) -> object:
    """An option's help. A flag shows no value, and a pair of flags shows no default."""
    is_pair = any("/" in name for name in names)
    return typer.Option(
        *names, help=text, metavar=metavar or " ", rich_help_panel=panel, show_default=not is_pair
    )


column = functools.partial(option, "COLUMN", panel="Columns")
_reading = functools.partial(option, panel="Reading the table (each is found out unless given)")

Model = Annotated[Path, typer.Argument(help="A file made by fit or calibrate.", metavar="MODEL")]
Data = Annotated[
    Path,
    typer.Argument(
        help="CSV, TSV, xlsx, Parquet or a ledger: a file, a folder, or - for standard input.",
        metavar="DATA",
    ),
]
ModelOutput = Annotated[Path, option("MODEL", "The model file to write.", "--output", "-o")]
Json = Annotated[bool, option(None, "Print one JSON object and nothing else.", "--json")]
Details = Annotated[bool, option(None, "Print everything, not only the answer.", "--details")]
Report = Annotated[Path | None, option("FILE.html", "Also write a page with figures.")]

Ids = Annotated[list[str] | None, column("Columns that name a row, for the output.", "--id")]
Groups = Annotated[str | None, column("Rows that belong together, such as a household's.")]
Strata = Annotated[str | None, column("Categories that each get their own promises.")]
Weights = Annotated[
    str | None, column("How much likelier each row is among new rows, under covariate shift.")
]


@dataclass(frozen=True)
class ReadingOptions(OptionGroup):
    """How a table is written."""

    encoding: Annotated[str | None, _reading("NAME", "Such as utf-8 or cp1252.")] = None
    delimiter: Annotated[str | None, _reading("CHARACTER", "Such as ';' or tab.")] = None
    sheet: Annotated[str | None, _reading("NAME", "The sheet of a workbook.")] = None
    decimal: Annotated[str | None, _reading(".|,", "The decimal mark.")] = None
    day_first: Annotated[
        bool | None, _reading(None, "How to read 01/02/2024.", "--day-first/--month-first")
    ] = None
    since: Annotated[str | None, _reading("TIME", "Of a ledger, the rows from then on.")] = None

    def table(self, path: Path) -> "Input":
        from sureset.data.layout import Input

        return Input(path, **self.settings())
