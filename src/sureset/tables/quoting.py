"""Where the rows of a CSV text end, given that a quoted cell may hold line breaks.

Arrow's parser lets a stray quotation mark swallow the rows below it without a word, and cannot
say on which line a row starts. So text reaches it only in whole, well-quoted rows.
"""

import re

import pyarrow as pa
import pyarrow.compute as pc

_QUOTED = r'"(?:[^"]|"")*"'


class Quoting:
    def __init__(self, delimiter: str) -> None:
        mark = rf"\x{ord(delimiter):02x}"
        space = "" if delimiter == " " else " *"
        bare = rf'[^"{mark}\n][^{mark}\n]*'
        # Text after a closing mark, as in "Big" Joe, is harmless within one line.
        cell = rf'(?:"(?:[^"\n]|"")*"{bare}|{_QUOTED}{space}|{bare}|)'
        self._all_rows = rf"^(?:{cell}[{mark}\n])*$"
        self._padded_quote = rf"(?m)(^|{mark}){space}({_QUOTED})"
        # Python's engine backtracks, so its copy of the pattern is made possessive.
        possessive = cell.replace(")*", ")*+").replace("]*", "]*+")
        self._rows = re.compile(rf"(?:(?:{possessive}{mark})*+{possessive}\n)*+")

    def whole_rows(self, text: str) -> tuple[str, str]:
        """Split whole lines into the complete rows at their start, and the rest."""
        if '"' not in text:
            return text, ""
        block = pa.scalar(text)
        if ' "' in text:
            block = pc.replace_substring_regex(block, self._padded_quote, r"\1\2")
            text = block.as_py()
        if pc.match_substring_regex(block, self._all_rows).as_py():
            return text, ""
        rows = self._rows.match(text)
        end = rows.end() if rows else 0
        return text[:end], text[end:]
