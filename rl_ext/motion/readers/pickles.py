"""Pickle, joblib and torch files, read as data.

No name in a file is ever imported. The few that are allowed map to functions here, which build arrays from bytes.
Even NumPy's own constructors stay out of reach, since they can be made to treat bytes as pointers.
"""

import io
import math
import pickle
import re
import struct
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from rl_ext.errors import UsageError, require

_STORAGES = {"Double": "f8", "Float": "f4", "Half": "f2", "Long": "i8", "Int": "i4", "Byte": "u1", "Bool": "?"}
_TORCH_MAGIC = 0x1950A86A20F9469CFC6C  # Opens torch's format from before zip, which a pickled tensor still uses.


class _Dtype:
    def __init__(self, code: str, *_: object) -> None:
        require(re.fullmatch(r"[biufUSO]\d+", code), f"It holds an array of the unsupported type {code!r}.")
        self.value = np.dtype("O" if code[0] == "O" else code)

    def build(self, state: tuple, _: io.BytesIO) -> None:
        self.value = self.value.newbyteorder(state[1])


class _Array:
    """Stands in for an array, because a pickle refers to an array before it gives the content."""

    def __init__(self, *_: object) -> None:
        self.value = np.empty(0)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self.value, dtype)

    def build(self, state: Any, stream: io.BytesIO) -> None:
        _, shape, dtype, fortran, data = state
        if dtype.value.hasobject:  # In motion files, only names are stored so.
            self.value = np.array([item if isinstance(item, str) else "" for item in data], object).reshape(shape)
        else:
            self.value = _from_buffer(data, dtype, shape, "F" if fortran else "C")


class _JoblibArray(_Array):
    """joblib writes an array's bytes into the stream, after its description."""

    def build(self, state: Any, stream: io.BytesIO) -> None:
        dtype, shape = state["dtype"], state["shape"]
        if dtype.value.hasobject:
            self.value = np.asarray(_Unpickler(stream, None).load())
            return
        if state.get("numpy_array_alignment_bytes"):
            stream.read(stream.read(1)[0])
        self.value = _from_buffer(stream.read(math.prod(shape) * dtype.value.itemsize), dtype, shape, state["order"])


def _from_buffer(data: Any, dtype: _Dtype, shape: tuple[int, ...], order: Any) -> np.ndarray:
    return np.frombuffer(data, dtype.value).reshape(shape, order=order)


def _tensor(storage: np.ndarray, offset: int, shape: tuple[int, ...], strides: tuple[int, ...], *_: object) -> Any:
    last = offset + sum((length - 1) * stride for length, stride in zip(shape, strides, strict=True))
    inside = min(offset, *shape, *strides, 0) == 0 and (last < storage.size or 0 in shape)
    require(inside, "One of its tensors is cut short or damaged. Copy the file again.")
    size = storage.itemsize
    return np.ndarray(shape, storage.dtype, storage, offset * size, [stride * size for stride in strides])


_ALLOWED: dict[str, Any] = {
    "numpy.dtype": _Dtype,
    "numpy.ndarray": None,  # Only ever an argument.
    "numpy.core.multiarray._reconstruct": _Array,
    "numpy.core.multiarray.scalar": lambda dtype, data: _from_buffer(data, dtype, (), "C").item(),
    "numpy.core.numeric._frombuffer": _from_buffer,
    "joblib.numpy_pickle.NumpyArrayWrapper": _JoblibArray,
    "_codecs.encode": lambda text, _: text.encode("latin-1"),  # How protocol 2 spells bytes.
    "__builtin__.bytes": lambda: b"",
    "collections.OrderedDict": lambda: {},
    "collections.defaultdict": lambda *_: {},
    "builtins.list": None,  # A defaultdict's argument.
    "__builtin__.list": None,
    "pathlib.PosixPath": lambda *parts: "/".join(parts),
    "torch._utils._rebuild_tensor_v2": _tensor,
    "torch._utils._rebuild_parameter": lambda tensor, *_: tensor,
    "torch.storage._load_from_bytes": lambda data: unpickle(data),
    "protomotions.simulator.base_simulator.simulator_state.StateConversion": lambda _: None,
    **{f"torch.{name}Storage": code for name, code in _STORAGES.items()},
}


class _Unpickler(pickle._Unpickler):  # The Python one: the C one has no hook for BUILD, and trusts sizes in the file.
    stack: list[Any]
    read: Callable[[int], bytes]

    def __init__(self, stream: io.BytesIO, read_storage: Callable[[str], bytes] | None) -> None:
        super().__init__(stream)
        self._stream, self._read_storage = stream, read_storage

    def find_class(self, module: str, name: str) -> Any:
        key = f"{module}.{name}".replace("numpy._core.", "numpy.core.")
        require(key in _ALLOWED, f"It asks to run {key[:100]}, and only data is read. Save plain NumPy arrays instead.")
        return _ALLOWED[key]

    def persistent_load(self, pid: Any) -> np.ndarray:
        _, code, key, *_ = pid
        if self._read_storage is None or code not in _STORAGES.values():
            raise UsageError("It refers to tensors that it does not hold. Save it again with a current torch.save.")
        return np.frombuffer(self._read_storage(key), code)

    def _build(self) -> None:
        state, target = self.stack.pop(), self.stack[-1]
        if not isinstance(target, _Array | _Dtype):
            raise pickle.UnpicklingError("state for something that is no array")
        target.build(state, self._stream)

    def _bytearray(self) -> None:
        self.stack.append(self.read(*struct.unpack("<Q", self.read(8))))  # Allocates no more than the file holds.

    dispatch: ClassVar[dict[int, Any]] = {
        **pickle._Unpickler.dispatch,
        pickle.BUILD[0]: _build,
        pickle.BYTEARRAY8[0]: _bytearray,
    }


class _OldTorch(_Unpickler):
    """Reads on from the magic number: two headers, the content, the storages' keys, and then their bytes."""

    def __init__(self, stream: io.BytesIO, size: int) -> None:
        super().__init__(stream, None)
        self._room = size
        self._storages: dict[str, np.ndarray] = {}

    def persistent_load(self, pid: Any) -> np.ndarray:
        _, code, key, _, count, *_ = pid
        if key not in self._storages:
            self._room -= count * np.dtype(code).itemsize
            if code not in _STORAGES.values() or count < 0 or self._room < 0:
                raise pickle.UnpicklingError("more storage than the file holds")
            self._storages[key] = np.zeros(count, code)  # Tensors are views of it, so it can be filled later.
        return self._storages[key]

    def content(self) -> Any:
        _version, _platform, content, keys = (self.load() for _ in range(4))
        for key in keys:
            storage = self._storages.pop(key)
            self._stream.read(8)  # Its length, again.
            if self._stream.readinto(storage.data) != storage.nbytes:
                raise EOFError
        if self._storages:
            raise EOFError
        return content


def unpickle(data: bytes, read_storage: Callable[[str], bytes] | None = None) -> Any:
    """Return a pickle's content, in which `np.asarray` gives each array. `read_storage` finds torch's tensors."""
    try:
        stream = io.BytesIO(data)
        content = _Unpickler(stream, read_storage).load()
        return _OldTorch(stream, len(data)).content() if type(content) is int and content == _TORCH_MAGIC else content
    except UsageError:
        raise
    except Exception as error:  # A damaged pickle can fail in any way.
        raise UsageError(f"The pickle is cut short or damaged ({type(error).__name__}). Copy it again.") from None
