"""Printing results as Markdown, ready for the docs."""


def print_table(header, rows) -> None:
    for cells in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(map(str, cells)) + " |")
    print(flush=True)
