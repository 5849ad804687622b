import openpyxl
import pytest

from tests.data.schema import reading


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def saved(tmp_path):
    """Save text or bytes, and give the file's name."""

    def save(content, name="loans.csv"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return name

    return save


@pytest.fixture
def workbook():
    """Save sheets, given as lists of rows, and give the file's name."""

    def save(**sheets):
        book = openpyxl.Workbook()
        book.remove(book.active)
        for title, rows in sheets.items():
            sheet = book.create_sheet(title)
            for row in rows:
                sheet.append(row)
        book.save("loans.xlsx")
        return "loans.xlsx"

    return save


@pytest.fixture
def learnt():
    return reading.learnt


@pytest.fixture
def typed():
    return reading.typed
