"""Tables of numbers, as programs and spreadsheets save them."""

import csv
from array import array
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice

import numpy as np

from rl_ext.errors import UsageError, require

Line = tuple[int, str]  # With its number.

_MOST_TITLE_LINES = 100


@dataclass(frozen=True)
class Table:
    """Numbers [T, C]. `header` has C names, or none. `title` is the other text above the rows."""

    values: np.ndarray
    header: list[str]
    title: str = ""


def parse_table(text: Iterable[str]) -> Table:
    """Read the rows of numbers in `text`. Above them may stand titles and a header."""
    lines = ((number, line) for number, line in enumerate(text, 1) if line.strip(' \t\n,;|"`'))
    try:
        above, first, delimiter = _find_start(lines)
        values, columns = _read_rows(first, lines, delimiter)
        headers = [_split(line.lstrip("# "), delimiter) for line in above]
    except csv.Error as error:
        raise UsageError(f"It is not a table of numbers ({error}).") from None
    header = next((names for names in headers if len(names) > columns[-1] and _is_header(names)), None)
    title = "".join(line for line, names in zip(above, headers, strict=True) if names is not header)
    return Table(values, [header[column].strip() for column in columns] if header else [], title)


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


def _find_start(lines: Iterator[Line]) -> tuple[list[str], Line, str]:
    """Return the lines above the first row of numbers, that row, and its delimiter."""
    above: list[str] = []
    for number, line in islice(lines, _MOST_TITLE_LINES):
        require(len(line) < 100_000, f"Line {number} is far too long for one frame, so it is no table of motion.")
        for delimiter in ";\t|, ":
            numbers = [_number(cell) for cell in _split(line, delimiter) if cell.strip()]
            found = len(numbers) - numbers.count(None)
            # Most cells suffice, so that a first row with a bad cell is reported and not taken for a title.
            if found >= 3 and found > len(numbers) / 2 and not line.startswith("# "):
                if numbers == list(range(len(numbers))):  # pandas' default header.
                    break
                return above, (number, line), delimiter
        above.append(line)
    raise UsageError("It has no rows of numbers, so it is in no known motion layout.")


def _read_rows(first: Line, others: Iterable[Line], delimiter: str) -> tuple[np.ndarray, list[int]]:
    """Return the numbers, and the columns they come from. A column with no number at all is a margin or a remark."""
    model = _split(first[1], delimiter)
    columns = [i for i, cell in enumerate(model) if _number(cell) is not None]
    plain_width = len(model) if len(model) == len(columns) else None
    flat, line_numbers = array("d"), []
    for number, line in chain([first], others):
        if line.startswith("# "):
            continue
        cells = _split(line, delimiter)
        if len(cells) <= columns[-1]:
            cause = "The file is cut short, or a cell is missing."
            raise UsageError(f"Line {number} has {len(cells)} cells where line {first[0]} has {len(model)}. {cause}")
        if len(cells) != plain_width:
            for i in (i for i, cell in enumerate(cells) if i not in columns and _number(cell) is not None):
                _require_number(model[i] if i < len(model) else "", first[0], i)  # So the first row has a gap.
            cells = [cells[i] for i in columns]
        try:
            flat.extend(list(map(float, cells)))
        except ValueError:
            flat.extend([_require_number(cell, number, i) for i, cell in zip(columns, cells, strict=True)])
        line_numbers.append(number)
    values = np.frombuffer(flat).reshape(-1, len(columns))
    for frame, i in np.argwhere(~np.isfinite(values))[:1]:
        raise UsageError(f"Line {line_numbers[frame]}, column {columns[i] + 1} is NaN or infinite. Repair it.")
    return values, columns


def _require_number(cell: str, line: int, column: int) -> float:
    value = _number(cell)
    if value is None:
        raise UsageError(f"Line {line}, column {column + 1} holds {cell[:30]!r}, which is not a number. Repair it.")
    return value


def without_counter(table: Table) -> Table:
    """Drop leading columns that number the frames."""
    values, header = table.values, table.header
    require(len(values) >= 2, "It has one frame, and a motion needs two or more.")
    while values.shape[1] > 1 and ((np.diff(values[:, 0]) == 1).all() or (header and header[0].lower() == "frame")):
        steps = np.diff(values[:, 0])
        for row in np.flatnonzero((steps != steps[0]) | (steps <= 0))[:1]:
            before, after = values[row : row + 2, 0]
            raise UsageError(f"Frame {after:g} follows frame {before:g}. Rows are missing, repeated or out of order.")
        values, header = values[:, 1:], header[1:]
    return Table(values, header, table.title)
