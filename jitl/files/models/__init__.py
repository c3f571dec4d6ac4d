"""Model files: npz with a versioned JSON header, and no pickle. The format is described in docs/saved-models.md."""

import os
from pathlib import Path
from typing import Any, BinaryIO

from jitl import __version__
from jitl.atomic import replacing
from jitl.files.models import format_1
from jitl.files.models.archive import Archive, write_archive
from jitl.files.models.bindings import built, is_fitted, is_ours, part_of
from jitl.files.models.notation import Reader, Writer
from jitl.files.models.schema import check_model

_FORMAT, _VERSION = "jitl model", 2
_READERS = {1: format_1.Reader, 2: Reader}


def save(model: Any, path: str | os.PathLike[str]) -> None:
    """Write a fitted jitl estimator to exactly this path. If that fails, an existing file stays as it was."""
    if not is_ours(model):
        raise TypeError(f"model must be one of jitl's own estimators, such as a sweep's best_estimator; got {model!r}.")
    if not is_fitted(model):
        raise ValueError(f"model must be fitted before it is saved, and this {type(model).__name__} is not.")
    writer = Writer(part_of)
    header = {"format": _FORMAT, "version": _VERSION, "jitl": __version__, "model": writer(model, "model")}
    try:
        check_model(Reader(writer.arrays)(header["model"]))
    except ValueError as error:
        raise ValueError(f"This {type(model).__name__} is not saved, as it could not be loaded: {error}.") from error
    with replacing(Path(path).expanduser()) as file:
        write_archive(file, header, writer.arrays)


def load(path: str | os.PathLike[str]) -> Any:
    """The estimator that `save` or `jitl fit` wrote. Nothing in the file is run as code."""
    with Path(path).expanduser().open("rb") as file:
        try:
            found = _model_or_refusal(file)
        except MemoryError:
            raise
        # zipfile, NumPy and the constructors each have errors of their own for bytes that make no sense.
        except Exception as error:
            raise ValueError(f"'{path}' is truncated or damaged, or is not a jitl model file ({error}).") from error
    if isinstance(found, str):
        raise ValueError(f"'{path}' {found}.")
    return found


def _model_or_refusal(file: BinaryIO) -> Any:
    if file.read(2) != b"PK" or (header := (archive := Archive(file)).header()).get("format") != _FORMAT:
        return "is not a jitl model file"
    version = header.get("version")
    if type(version) is not int or version < 1:
        raise ValueError(f"its format version is {version!r}")
    if version > _VERSION:
        return f"has format version {version}, which needs a newer jitl than {__version__}"
    model = _READERS[version](archive.arrays())(header.get("model"))
    check_model(model)
    return built(model)
