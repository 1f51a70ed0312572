"""From a file's bytes to named fields, whatever the motion's layout."""

import bz2
import io
import json
import lzma
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from rl_ext.errors import UsageError, require
from rl_ext.motion.readers.pickles import unpickle
from rl_ext.motion.readers.tables import Table, parse_table

MAX_BYTES = 512 * 2**20
"""The most that one file may hold, on disk or unpacked."""

_DECOMPRESSORS: dict[tuple[bytes, ...], Callable[[], Any]] = {  # gzip, and all that joblib compresses with.
    (b"\x78\x01", b"\x78\x5e", b"\x78\x9c", b"\x78\xda", b"\x1f\x8b"): lambda: zlib.decompressobj(wbits=47),
    (b"BZh",): bz2.BZ2Decompressor,
    (b"\xfd7zXZ", b"\x5d\x00\x00"): lzma.LZMADecompressor,
}
_DAMAGE = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, OSError, ValueError, RuntimeError, OverflowError)


def open_file(path: Path) -> Table | Mapping[str, Any]:
    """Return the table, or the named fields, in the file at `path`."""
    require(path.is_file(), "There is no such file.")
    _check_size(path.stat().st_size)
    data = path.read_bytes()
    require(data, "The file is empty.")
    require(
        not data.startswith(b"version https://git-lfs"),
        "It is a Git LFS pointer, not the motion itself. Run `git lfs pull` in its repository.",
    )
    try:
        content = _decode(data, path.suffix.lower())
        content = content if isinstance(content, Table | Mapping) else _as_table(content)
    except UsageError:
        raise
    except _DAMAGE as error:
        raise UsageError(f"The file is cut short or damaged ({error}). Copy it again.") from None
    return content


def _check_size(size: int) -> None:
    require(size <= MAX_BYTES, f"It holds more than the limit of {MAX_BYTES >> 20} MiB. Split it into shorter clips.")


def _decode(data: bytes, suffix: str) -> Any:
    data = _decompress(data)
    if data.startswith(b"PK\x03\x04"):
        return _unzip(zipfile.ZipFile(io.BytesIO(data)))
    if data.startswith(b"\x80"):
        return unpickle(data)
    if data.startswith(b"\x93NUMPY"):
        return _read_npy(lambda: data, "array")
    if suffix == ".json" or re.match(rb'(\xef\xbb\xbf)?\s*(\{\s*["}]|\[\s*\[)', data):
        try:
            return json.loads(data)
        except ValueError as error:
            raise UsageError(f"It is cut short, or is not valid JSON ({error}). Repair it.") from None
    require(b"\0" not in data, "It is not an npz, a pickle, a torch file or UTF-8 text. Save a table as UTF-8 CSV.")
    # Only a title can hold more than ASCII, so a character in another encoding does no harm.
    return parse_table(io.TextIOWrapper(io.BytesIO(data), "utf-8-sig", errors="replace"))


def _decompress(data: bytes) -> bytes:
    for signatures, make in _DECOMPRESSORS.items():
        if data.startswith(signatures):
            decompressor = make()
            data = decompressor.decompress(data, MAX_BYTES + 1)
            _check_size(len(data))
            if not decompressor.eof or decompressor.unused_data.strip(b"\0"):
                raise EOFError("the compressed stream does not end with the file")
            break
    return data


def _as_table(content: Any) -> Table:
    """Take one bare array as rows of numbers."""
    values = as_array(content, "content")
    require(
        values.ndim == 2 and values.dtype.kind in "fiu",
        "It holds neither named arrays nor rows of numbers, so it is in no known motion layout.",
    )
    return Table(values, [])


def as_array(value: Any, what: str) -> np.ndarray:
    """Return a field as an array of any type, unless it is ragged or vast."""
    item = value
    size = 1  # A small pickle can describe a vast array, by repeating one list or with a stride of zero.
    for _ in range(4):
        if isinstance(item, list | tuple) and item:
            size *= len(item)
            item = item[0]
    require(not isinstance(item, list | tuple) or not item, f"Its {what} is nested too deeply to be a motion.")
    size *= np.size(np.asarray(item))
    require(size <= MAX_BYTES // 4, f"Its {what} is too large. Split it into shorter clips.")
    try:
        return np.asarray(value)
    except ValueError:
        raise UsageError(f"The rows of its {what} differ in length.") from None


def _unzip(archive: zipfile.ZipFile) -> Any:
    _check_size(sum(member.file_size for member in archive.infolist()))
    for name in archive.namelist():
        if name.endswith("/data.pkl"):
            prefix = name.removesuffix(".pkl")
            return unpickle(archive.read(name), cache(lambda key, prefix=prefix: archive.read(f"{prefix}/{key}")))
    fields = _Npz(archive)
    require(fields, "It is a zip archive with no arrays. Unpack it, or save a spreadsheet as CSV.")
    return fields


class _Npz(Mapping[str, Any]):
    """Like `np.load`, but an array of objects, as joint names often are, goes through our own unpickler."""

    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive = archive
        self._keys = [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]

    def __iter__(self) -> Iterator[str]:
        return iter(self._keys)

    def __len__(self) -> int:
        return len(self._keys)

    def __contains__(self, key: object) -> bool:
        return key in self._keys

    def __getitem__(self, key: str) -> Any:
        if key not in self._keys:
            raise KeyError(key)
        return _read_npy(lambda: self._archive.read(f"{key}.npy"), f"array {key!r}")


def _read_npy(read: Callable[[], bytes], what: str) -> Any:
    npy = np.lib.format
    try:
        stream = io.BytesIO(read())
        read_header = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
        shape, fortran, dtype = read_header(stream)
        if not dtype.hasobject:
            return np.frombuffer(stream.read(), dtype).reshape(shape, order="F" if fortran else "C")
    except Exception as error:  # NumPy parses the header as Python text, which can fail in many ways.
        raise UsageError(f"Its {what} is cut short or damaged ({error}). Copy the file again.") from None
    return unpickle(stream.read())
