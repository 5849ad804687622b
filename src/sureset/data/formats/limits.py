"""The stated limits on a table, and the size of the chunks in which it is read."""

from sureset._base.errors import require

MOST_COLUMNS = 20_000
LONGEST_CELL = 1_000_000
LONGEST_ROW = 8_000_000
# Real tables pack 3 to 30 times; gzip can reach 1,000.
MOST_PACKING = 200
ALWAYS_UNPACKED = 32_000_000
MOST_WORKBOOK_BYTES = 500_000_000
MOST_WORKBOOK_CELLS = 20_000_000
MOST_CELLS_AT_ONCE = 500_000_000
MOST_BYTES_AT_ONCE = 8_000_000_000

CHUNK_ROWS = 65_536
CHUNK_BYTES = 32_000_000


def check_columns(count: int, source: str) -> None:
    require(
        count <= MOST_COLUMNS,
        f"{source} has {count:,} columns, and the limit is {MOST_COLUMNS:,}. "
        "Save it with only the columns that are needed.",
    )


def check_cell(length: int, place: str) -> None:
    require(
        length <= LONGEST_CELL,
        f"There is a cell of {length:,} bytes in {place}, and the limit is {LONGEST_CELL:,}. "
        "Shorten it, or remove its column.",
    )


def check_held_at_once(cells: int, size: int, source: str) -> None:
    require(
        cells <= MOST_CELLS_AT_ONCE and size <= MOST_BYTES_AT_ONCE,
        f"{source} is too large to hold in memory: the limits are {MOST_CELLS_AT_ONCE:,} cells "
        f"and {MOST_BYTES_AT_ONCE // 10**9} GB unpacked. Use a random sample of its rows.",
    )
