"""The npz that holds a header and arrays."""

import json
from math import prod
from typing import Any, BinaryIO
from zipfile import ZipFile

import numpy as np
from numpy.lib import format as npy

_HEADER = "header"


def write_archive(file: BinaryIO, header: dict[str, Any], arrays: dict[str, Any]) -> None:
    text = np.frombuffer(json.dumps(header, allow_nan=False).encode(), np.uint8)
    np.savez_compressed(file, header=text, **arrays)


class Archive:
    def __init__(self, file: BinaryIO) -> None:
        self._zip = ZipFile(file)
        self._entries = {entry.filename.removesuffix(".npy"): entry for entry in self._zip.infolist()}

    def header(self) -> dict[str, Any]:
        """Empty if there is none."""
        header = json.loads(self._array(_HEADER).tobytes()) if _HEADER in self._entries else {}
        return header if isinstance(header, dict) else {}

    def arrays(self) -> dict[str, np.ndarray]:
        return {name: self._array(name) for name in self._entries if name != _HEADER}

    def _array(self, name: str) -> np.ndarray:
        entry = self._entries[name]
        with self._zip.open(entry) as stream:
            read_header = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
            shape, _, dtype = read_header(stream)
            # NumPy would allocate whatever the shape claims.
            if dtype.hasobject or prod(shape) * max(1, dtype.itemsize) != entry.file_size - stream.tell():
                raise ValueError(f"the array {name!r} does not hold the {shape} plain values that it should")
            stream.seek(0)
            return npy.read_array(stream, allow_pickle=False)
