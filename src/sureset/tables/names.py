"""Matching column names, whatever their case and spacing."""

from collections.abc import Sequence

from sureset.errors import InputError, listing, suggestion
from sureset.inputs.spellings import folded as folded


def match_columns(
    wanted: Sequence[str], columns: Sequence[str], source: str, role: str = ""
) -> list[str]:
    """The column that each wanted name stands for. An exact match comes first."""
    exact, spare = set(columns), set(columns).difference(wanted)
    if exact.issuperset(wanted):
        return list(wanted)
    alike: dict[str, list[str]] = {}
    for column in columns:
        if column in spare:
            alike.setdefault(folded(column), []).append(column)
    matches = [[name] if name in exact else alike.pop(folded(name), []) for name in wanted]
    purpose = f" for {role}" if role else ""
    if missing := [name for name, found in zip(wanted, matches, strict=True) if not found]:
        raise InputError(
            f"{source} has no column {listing(missing)}{purpose}.{suggestion(missing[0], spare)} "
            f"Its columns are {listing(columns, most=12)}."
        )
    for name, found in zip(wanted, matches, strict=True):
        if len(found) > 1:
            raise InputError(
                f"{name!r}{purpose} could be any of the columns {listing(found)} of {source}. "
                "Spell it exactly, or rename one."
            )
    return [found[0] for found in matches]


def distinct_names(names: Sequence[str], place: str) -> tuple[tuple[str, ...], dict[str, str]]:
    """The names with repeats told apart, and why neither of two namesakes can be used."""
    first: dict[str, int] = {}
    distinct, faults = list(names), {}
    for position, name in enumerate(names, 1):
        if name and first.setdefault(name, position) != position:
            distinct[position - 1] = f"{name} (column {position})"
            faults[name] = faults[distinct[position - 1]] = (
                f"Columns {first[name]} and {position} are both called {name!r} in {place}. "
                "Rename or remove one."
            )
    return tuple(distinct), faults


def refuse_duplicates(names: Sequence[str], place: str) -> None:
    for fault in distinct_names(names, place)[1].values():
        raise InputError(fault)
