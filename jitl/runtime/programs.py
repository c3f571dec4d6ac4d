"""Keeps a long-lived process from running out of the memory maps that compiled programs take."""

import math
import time
from contextlib import suppress
from pathlib import Path

import jax

_MAPS, _MOST_MAPS = Path("/proc/self/maps"), Path("/proc/sys/vm/max_map_count")
# Linux allows 65,530 by default, and a fit on a new shape of table adds one or two thousand. Past that, XLA crashes.
_MOST_USED = 2 / 3
# Counting takes milliseconds, and compiling adds only some hundreds a second.
_SECONDS_BETWEEN_COUNTS = 5
_counted_at = -math.inf


def make_room_for_programs() -> None:
    """Drop JAX's compiled programs if their maps near the system's limit. They compile again when needed."""
    global _counted_at
    if time.monotonic() - _counted_at < _SECONDS_BETWEEN_COUNTS:
        return
    _counted_at = time.monotonic()
    # Other systems have neither these files nor the limit.
    with suppress(OSError):
        if _MAPS.read_bytes().count(b"\n") > _MOST_USED * int(_MOST_MAPS.read_text()):
            jax.clear_caches()
