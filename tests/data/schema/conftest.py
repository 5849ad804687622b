import pytest

from tests.data.formats.conftest import _in_an_empty_folder, learnt, saved, typed, workbook  # noqa: F401


@pytest.fixture
def column(saved):  # noqa: F811
    """Save cells as the column x of a file."""

    def save(*cells, delimiter=","):
        return saved("".join(f'"{cell}"{delimiter}k\n' for cell in ("x", *cells)))

    return save
