"""A sweep's finished scores on disk. The format is described in docs/sweeps.md."""

import json
import os
import zipfile
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock

from jitl.atomic import replacing

_FORMAT, _VERSION = "jitl sweep checkpoint", 2
_MANIFEST, _LOCK = "manifest.json", ".lock"
# The lock is held for one small write, so a longer wait means that something is stuck.
_LOCK_SECONDS = 60


class Checkpoint:
    """A folder that belongs to the one sweep that `identity` describes. Any other is refused before a write."""

    def __init__(self, folder: str | os.PathLike[str], identity: dict[str, Any]) -> None:
        self.folder, self.identity = Path(folder).expanduser(), identity

    def resume(self, errors: np.ndarray, status: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Claim the folder, and fill in the rows that it holds."""
        if not (self.folder / _MANIFEST).is_file():
            self._claim()
        self._check()
        for path in self.folder.glob("chunk-*.npz"):
            try:
                with path.open("rb") as file, np.load(file, allow_pickle=False) as chunk:
                    errors[chunk["indices"]], status[chunk["indices"]] = chunk["errors"], chunk["status"]
            except (ValueError, LookupError, EOFError, zipfile.BadZipFile) as error:
                raise ValueError(
                    f"checkpoint '{self.folder}' has a damaged file, {path.name}. Delete it to score that part again."
                ) from error
        return errors, status

    def begun_with(self, name: str) -> int:
        """A count in the identity, 0 if absent: the folder's, where that is this sweep in all else."""
        saved = self._saved()
        count = (saved if saved | {name: 0} == self.identity | {name: 0} else self.identity).get(name, 0)
        return count if isinstance(count, int) else 0

    def version(self) -> int:
        """The folder's format, or today's if it has none that can be read."""
        with suppress(ValueError, LookupError, TypeError, OSError):
            return int(json.loads((self.folder / _MANIFEST).read_bytes())["version"])
        return _VERSION

    def agrees_on(self, name: str) -> bool:
        return bool(self._saved().get(name) == self.identity[name])

    def _saved(self) -> dict[str, Any]:
        """The folder's identity, or ours if it has none that can be read."""
        with suppress(ValueError, LookupError, TypeError, OSError):
            return dict(json.loads((self.folder / _MANIFEST).read_bytes())["sweep"])
        return self.identity

    def save(self, indices: np.ndarray, errors: np.ndarray, status: np.ndarray) -> tuple[()]:
        with replacing(self.folder / f"chunk-{indices[0]:09d}.npz") as file:
            np.savez(file, indices=indices, errors=errors, status=status)
        return ()

    def _claim(self) -> None:
        """Write the manifest, unless another sweep is first. The system frees the lock of a process that is killed."""
        manifest = self.folder / _MANIFEST
        is_used = self.folder.is_file() or any(not path.name.startswith(".") for path in self.folder.glob("*"))
        # Another sweep may have claimed the folder just now. Its manifest comes before all its other files.
        if is_used and not manifest.is_file():
            raise self._refusal("exists and is not a checkpoint")
        self.folder.mkdir(parents=True, exist_ok=True)
        with FileLock(self.folder / _LOCK, timeout=_LOCK_SECONDS):
            if not manifest.is_file():
                content = json.dumps({"format": _FORMAT, "version": _VERSION, "sweep": self.identity}, indent=1)
                with replacing(manifest) as file:
                    file.write(content.encode())

    def _check(self) -> None:
        try:
            manifest = json.loads((self.folder / _MANIFEST).read_bytes())
            is_ours, is_newer, saved = manifest["format"] == _FORMAT, manifest["version"] > _VERSION, manifest["sweep"]
        except ValueError, KeyError, TypeError:
            is_ours = False
        if not is_ours:
            raise self._refusal(f"has a {_MANIFEST} that is damaged or not jitl's")
        if is_newer:
            raise self._refusal(f"has format version {manifest['version']}, which needs a newer jitl")
        differing = [name for name in {**self.identity, **saved} if self.identity.get(name) != saved.get(name)]
        if differing:
            raise self._refusal(f"is from a sweep that differs in: {', '.join(differing)}")

    def _refusal(self, cause: str) -> ValueError:
        return ValueError(f"checkpoint '{self.folder}' {cause}. It was left untouched; name another folder.")
