"""Reading a file's columns as `fit` and `predict` do, without a model."""

import numpy as np

from sureset._base.columns import Texts
from sureset._base.labels import neutral
from sureset.data.layout import Input
from sureset.data.schema.schema import Schema
from sureset.data.schema.screening import screen_file


def learnt(path, categories=(), **options):
    """The schema of all the columns of a file."""
    data = Input(path, **options)
    chunk = data.open().read()
    names, labelled = chunk.table.column_names, np.ones(len(chunk.table), bool)
    files = data.cells(chunk), data.files(chunk)
    screened = screen_file(*files, names, labelled * 1, labelled, keep=names, categories=categories)
    return screened.features.schema


def typed(path, schema=None, **options):
    """A file's columns as lists, under a schema or under its own."""
    chunk = Input(path).open().read()
    return parsed([chunk], schema or learnt(path, **options), **options)


def parsed(chunks, schema, **options):
    """The chunks' columns as lists. `schema` may just name columns of numbers."""
    schema = schema if isinstance(schema, Schema) else Schema.numbers(schema)
    columns = {name: [] for name in schema.names}
    for chunk in chunks:
        rows = Input("", **options).parse(schema, chunk)
        for name, kind, cells in zip(schema.names, rows.kinds, rows.values.T, strict=True):
            if isinstance(kind, Texts):
                columns[name] += [None if at < 0 else neutral(kind[int(at)]) for at in cells]
            else:
                columns[name] += [None if np.isnan(cell) else cell for cell in cells.tolist()]
    return columns
