"""Tables of numbers, as programs and spreadsheets save them."""

import csv
from array import array
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice

import numpy as np

from rl_ext.errors import UsageError, require

_MOST_TITLE_LINES = 100


@dataclass(frozen=True)
class Table:
    """Finite numbers [T, C]. `header` has C names, or none."""

    values: np.ndarray
    header: list[str]


def parse_table(text: Iterable[str]) -> Table:
    """Read the rows of numbers in `text`. Above them may stand titles and a header."""
    lines = ((number, line) for number, line in enumerate(text, 1) if line.strip(' \t\n,;|"'))
    try:
        above, first, delimiter = _find_start(lines)
        cells = _split(first[1], delimiter)
        margin = next(i for i, cell in enumerate(cells) if cell.strip())  # Empty columns on the left.
        values = _read_rows(chain([first], lines), delimiter, margin, len(cells) - margin)
        headers = [_split(line.lstrip("# "), delimiter)[margin:] for line in above]
    except csv.Error as error:
        raise UsageError(f"It is not a table of numbers ({error}).") from None
    header = next((names for names in headers if len(names) == values.shape[1] and _is_header(names)), [])
    return _without_counter(Table(values, [name.strip() for name in header]))


def _split(line: str, delimiter: str) -> list[str]:
    if delimiter == " ":
        return line.split()
    line = line.rstrip(f" \n{delimiter}")
    return (
        next(csv.reader([line], delimiter=delimiter, skipinitialspace=True)) if '"' in line else line.split(delimiter)
    )


def _number(cell: str) -> float | None:
    try:
        # A comma that does not separate cells is a decimal mark.
        return float(cell.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        return None


def _is_header(cells: list[str]) -> bool:
    return len(set(cells)) > len(cells) / 2  # Not a row of units, nor a title padded with empty cells.


def _find_start(lines: Iterator[tuple[int, str]]) -> tuple[list[str], tuple[int, str], str]:
    """Return the lines above the first row of numbers, that row, and its delimiter."""
    above: list[str] = []
    for number, line in islice(lines, _MOST_TITLE_LINES):
        for delimiter in ";\t|, ":
            numbers = [_number(cell) for cell in _split(line[:100_000], delimiter) if cell.strip()]
            found = len(numbers) - numbers.count(None)
            # Most cells suffice, so that a first row with a bad cell is reported and not taken for a title.
            if found >= 3 and found > len(numbers) / 2 and not line.startswith("# "):
                if numbers == list(range(len(numbers))):  # pandas' default header.
                    break
                return above, (number, line), delimiter
        above.append(line)
    raise UsageError("It has no rows of numbers, so it is in no known motion layout.")


def _read_rows(lines: Iterable[tuple[int, str]], delimiter: str, margin: int, width: int) -> np.ndarray:
    flat = array("d")
    line_numbers: list[int] = []
    for number, line in lines:
        if line.startswith("# "):
            continue
        cells = _split(line, delimiter)
        if any(map(str.strip, cells[:margin])):
            _require_number("", line_numbers[0], margin)  # It was no margin, but a gap in the first row.
        del cells[:margin]
        try:
            row = list(map(float, cells))
        except ValueError:
            row = [_require_number(cell, number, column) for column, cell in enumerate(cells, margin + 1)]
        if len(row) != width:
            cause = "The file is cut short, or a cell is missing."
            raise UsageError(f"Line {number} has {len(row)} numbers where line {line_numbers[0]} has {width}. {cause}")
        flat.extend(row)
        line_numbers.append(number)
    values = np.frombuffer(flat).reshape(-1, width)
    for frame, column in np.argwhere(~np.isfinite(values))[:1]:
        raise UsageError(f"Line {line_numbers[frame]}, column {margin + column + 1} is NaN or infinite. Repair it.")
    return values


def _require_number(cell: str, line: int, column: int) -> float:
    value = _number(cell)
    if value is None:
        raise UsageError(f"Line {line}, column {column} holds {cell[:30]!r}, which is not a number. Repair it.")
    return value


def _without_counter(table: Table) -> Table:
    """Drop leading columns that number the frames."""
    values, header = table.values, table.header
    require(len(values) >= 2, "It has one frame, and a motion needs two or more.")
    while values.shape[1] > 1 and ((np.diff(values[:, 0]) == 1).all() or (header and header[0].lower() == "frame")):
        steps = np.diff(values[:, 0])
        for row in np.flatnonzero((steps != steps[0]) | (steps <= 0))[:1]:
            before, after = values[row : row + 2, 0]
            raise UsageError(f"Frame {after:g} follows frame {before:g}. Rows are missing, repeated or out of order.")
        values, header = values[:, 1:], header[1:]
    return Table(values, header)
