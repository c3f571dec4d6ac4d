"""Keeps the processes of a multi-host run in step. With one process, all of it is a plain call."""

import hashlib
import io
from collections.abc import Callable, Sequence

import jax
import numpy as np
from jax.experimental import multihost_utils


def on_first_process(action: Callable[[], Sequence[np.ndarray]]) -> Sequence[np.ndarray]:
    """Run `action` on process 0 alone. Every process gets its arrays, or fails with it instead of waiting for ever."""
    if jax.process_count() == 1:
        return action()
    message, failure = io.BytesIO(), None
    if jax.process_index() == 0:
        try:
            np.savez(message, *action())
        except (ValueError, OSError) as error:
            failure = error
            np.savez(message, failure=str(error))
    # Bytes travel unchanged, whatever precision the devices compute in.
    payload = np.frombuffer(message.getvalue(), np.uint8)
    size = int(multihost_utils.broadcast_one_to_all(np.int32(len(payload))))
    payload = multihost_utils.broadcast_one_to_all(np.resize(payload, size))
    with np.load(io.BytesIO(np.asarray(payload, np.uint8).tobytes()), allow_pickle=False) as received:
        if "failure" in received:
            raise failure or ValueError(str(received["failure"]))
        return list(received.values())


def same_on_all_processes(text: str) -> bool:
    if jax.process_count() == 1:
        return True
    digests = multihost_utils.process_allgather(np.frombuffer(hashlib.sha256(text.encode()).digest(), np.int32))
    return bool((digests == digests[0]).all())
