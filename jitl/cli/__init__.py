"""The `jitl` command. Only the standard library loads before the options are read, so that --help is quick."""

import io
import os
import sys
import warnings
from collections.abc import Sequence
from typing import Any

from jitl.cli.options import parse_options


def _say(kind: str, message: Any) -> None:
    print(f"jitl: {kind}: {' '.join(str(message).split())}", file=sys.stderr)


def _flush_output() -> None:
    """Output that cannot be written is discarded, or Python would try again, and complain, as it exits."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise


def main(arguments: Sequence[str] | None = None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape", newline="\n")
    options = parse_options(arguments)
    try:
        from jitl.cli import commands

        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: _say("note", message)
            try:
                getattr(commands, options.command)(options)
            finally:
                _flush_output()
    except BrokenPipeError:
        # The reader, such as `head`, has all that it wants.
        return
    except (ValueError, TypeError, OSError, MemoryError, FloatingPointError, ImportError) as error:
        _say("error", error)
        sys.exit(1)
    except KeyboardInterrupt:
        _say("error", "interrupted.")
        sys.exit(130)
