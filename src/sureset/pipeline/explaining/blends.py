"""A blend's output for mixtures of rows, which are mixed after each has been encoded once."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from sureset._base.columns import Texts
from sureset._base.inputs import Bools, Floats, Floats32, Ints
from sureset._base.parallel import kernel
from sureset.data.schema.schema import ParsedFeatures
from sureset.models.blend.design import Bins, FeatureRows
from sureset.models.blend.members import EncodedRows, Member, Network, TreeSum
from sureset.models.blend.model import Blend, ForecastLink, snapped

_MOST_BLOCK_ROWS = 960  # lines of 1,024 would compete for the same places in the cache


@dataclass(frozen=True, eq=False)
class BlendParts:
    """What is the same for every batch. The `background` has no prose."""

    blend: Blend
    background: ParsedFeatures

    @cached_property
    def usual(self) -> Floats:
        return self.blend.reader.read(self.background).values

    @cached_property
    def owners(self) -> Ints:
        """The column that each of the members' inputs comes from."""
        return np.array(self.blend.reader.owners)[self.blend.ensemble.design.sources]

    @cached_property
    def members(self) -> tuple[list[Member], list[Member]]:
        """Those that read the inputs, and those that read the prose."""
        every = self.blend.ensemble.members
        plain: list[Member] = [one for one in every if isinstance(one, TreeSum | Network)]
        return plain, [one for one in every if one not in plain]


class BlendMixer:
    """Made for some rows. A regression's spread, which no part explains, is not worked out."""

    def __init__(self, parts: BlendParts, rows: ParsedFeatures) -> None:
        self._parts, self._rows, blend = parts, rows, parts.blend
        values = np.concatenate([blend.reader.read(rows).values, parts.usual])
        self._inputs, self._bins = blend.ensemble.design.encode(values)

    def differs(self) -> Bools:
        """Rows by background rows by columns: whether the blend can tell the two cells apart."""
        rows, parts = self._rows, self._parts
        differs = np.zeros((len(rows), len(parts.usual), rows.width), np.bool_)
        _mark_differences(self._inputs, parts.owners, differs)
        for column in parts.blend.reader.prose_owners:
            differs[:, :, column] = True
        return differs

    def output(self, rows: Ints, starts: Ints, is_own: Bools) -> Floats:
        """Probabilities, or a column of predictions. `is_own` has a line for each column."""
        parts, count = self._parts, len(self._rows)
        ensemble, link, (members, of_prose) = parts.blend.ensemble, parts.blend.link, parts.members
        out = np.empty((len(rows), 1 if isinstance(link, ForecastLink) else link.width))
        pool = self._inputs, self._bins, parts.owners, ensemble.biases, count, rows, starts, is_own
        prose = self._prose_totals(rows, is_own) if of_prose else None
        at_once = min(ensemble.block_rows, _MOST_BLOCK_ROWS)
        for begin in range(0, len(rows), at_once):
            some = slice(begin, min(begin + at_once, len(rows)))
            inputs, bins, total = _mixed(*pool, some.start, some.stop)
            block = EncodedRows(inputs, bins, ())
            for member in members:
                member.add(block, total)
            if prose:
                total += prose[0][:, prose[1][some]]
            if isinstance(link, ForecastLink):
                estimates = link.centre + link.scale * total[0].astype(np.float64)
                out[some, 0] = snapped(estimates, link.usual, link.scale)
            else:
                link.fill(total, FeatureRows(out), out[some])
        return out

    def _prose_totals(self, rows: Ints, is_own: Bools) -> tuple[Floats32, Ints]:
        """What the prose adds, for each distinct choice of texts, and each mixture's choice."""
        blend = self._parts.blend
        columns = blend.reader.prose_owners
        choices = np.where(is_own[columns].any(axis=0), rows + 1, 0)
        for column in columns:
            _, firsts, choices = np.unique(2 * choices + is_own[column], True, True)
        values = self._rows.values[rows[firsts]]
        for column in columns:
            blank = -1 if isinstance(self._rows.kinds[column], Texts) else np.nan
            values[~is_own[column, firsts], column] = blank
        features = blend.reader.read(replace(self._rows, values=values))
        block = EncodedRows.of(features, blend.ensemble.design)
        total = np.zeros((len(blend.ensemble.biases), len(values)), np.float32)
        for member in self._parts.members[1]:
            member.add(block, total)
        return total, choices


@kernel
def _mark_differences(inputs: Floats32, owners: Ints, differs: Bools) -> None:
    count, starts, _ = differs.shape
    for line in range(len(owners)):
        for row in range(count):
            for start in range(starts):
                differs[row, start, owners[line]] |= (
                    inputs[line, row] != inputs[line, count + start]
                )


@kernel
def _mixed(
    inputs: Floats32,
    bins: Bins,
    owners: Ints,
    biases: Floats32,
    count: int,
    rows: Ints,
    starts: Ints,
    is_own: Bools,
    begin: int,
    end: int,
) -> tuple[Floats32, Bins, Floats32]:
    """Some mixtures' inputs and bins, and their totals before any member has added to them."""
    length, offset = np.uint64(end - begin), np.uint64(begin)
    mixed_inputs = np.empty((len(owners), end - begin), np.float32)
    mixed_bins = np.empty((len(owners), end - begin), np.uint8)
    sources, total = (
        np.empty(end - begin, np.uint32),
        np.empty((len(biases), end - begin), np.float32),
    )
    for line in range(len(owners)):
        if not line or owners[line] != owners[line - 1]:
            marks = is_own[owners[line]]
            for at in range(length):
                own, other = rows[offset + at], count + starts[offset + at]
                sources[at] = own if marks[offset + at] else other
        for at in range(length):
            mixed_inputs[line, at] = inputs[line, sources[at]]
            mixed_bins[line, at] = bins[line, sources[at]]
    for output in range(len(biases)):
        for at in range(length):
            total[output, at] = biases[output]
    return mixed_inputs, mixed_bins, total
