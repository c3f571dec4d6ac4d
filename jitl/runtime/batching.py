"""Runs a compiled program over any number of items, in fixed-size batches spread over the devices."""

from collections.abc import Callable, Hashable, Iterator
from functools import lru_cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jitl.core.precision import precise_jit
from jitl.runtime.hardware import Hardware
from jitl.runtime.padding import merged, pack
from jitl.runtime.threads import overlapped

_AXIS = "batches"
_SPLIT, _WHOLE = PartitionSpec(_AXIS), PartitionSpec()


def rows_of(arrays: Any) -> Callable[[np.ndarray], Any]:
    """The `items` argument of `Batcher.map`, for a tree of arrays with one row per item."""
    return lambda which: jax.tree.map(lambda leaf: leaf[which], arrays)


def scan_live(
    function: Callable[[Any, Any], tuple[Any, Any]], guess: Any, items: Any, live: Array, vectorise: bool
) -> Any:
    """Map over a batch: by `vmap`, or in sequence with the padding skipped, which suits LAPACK on CPU.

    `function(guess, item)` gives a better guess and a result. In sequence, the next item starts from that guess.
    """
    if vectorise:
        return jax.vmap(function, (None, 0))(guess, items)[1]
    # Tracing is a good part of a first call, and jit lets the shape query and the loop share one trace.
    function = jax.jit(function)
    _, shapes = jax.eval_shape(function, guess, jax.tree.map(lambda leaf: leaf[0], items))

    def run(index: Array, state: tuple[Any, Any]) -> tuple[Any, Any]:
        guess, result = function(state[0], jax.tree.map(lambda leaf: leaf[index], items))
        return guess, jax.tree.map(lambda leaf, value: leaf.at[index].set(value), state[1], result)

    blank = jax.tree.map(lambda shape: jnp.zeros((len(live), *shape.shape), shape.dtype), shapes)
    return lax.fori_loop(0, live.sum(), run, (guess, blank))[1]


def map_live(function: Callable[[Any], Any], items: Any, live: Array, vectorise: bool) -> Any:
    """`scan_live` for items that need no guess."""
    return scan_live(lambda _, item: (None, function(item)), None, items, live, vectorise)


@lru_cache(256)
def compiled_round(
    program: Callable[..., Any], options: tuple[tuple[str, Hashable], ...], mesh: Mesh
) -> Callable[..., Any]:
    """One batch on each device. Devices never talk to each other, so each leaves its loops as soon as it can."""

    def run(shared: Any, batch: Any, live: Array) -> Any:
        on_each = jax.shard_map(
            partial(program, **dict(options)),
            mesh=mesh,
            in_specs=(_WHOLE, _SPLIT, _SPLIT),
            out_specs=_SPLIT,
            check_vma=False,
        )
        return on_each(shared, batch, live)

    run.__name__ = program.__name__
    return precise_jit()(run)


class Batcher:
    """Moves arrays to the devices, around programs of the form `program(shared, batch, live)`.

    Results are arrays of the policy's `xp`: on an accelerator they stay there, and no round waits for the one before.
    """

    def __init__(self, hardware: Hardware, dtype: np.dtype, at_once: int = 1) -> None:
        """`at_once` rounds may run together."""
        self.policy, self._at_once = hardware.policy, min(at_once, hardware.policy.threads)
        self._dtypes = {"f": dtype, "i": np.dtype(np.int32), "b": np.dtype(bool)}
        self.mesh = Mesh(np.array(hardware.devices), (_AXIS,))

    def put(self, tree: Any, split: bool = False) -> Any:
        """Copy the arrays to every device, or split their first axis among the devices."""
        sharding, tree = NamedSharding(self.mesh, _SPLIT if split else _WHOLE), jax.tree.map(self._cast, tree)
        if self.mesh.size == 1:
            # A batch is read once, and the program's own copy of it costs far less than one made here.
            return tree if split else jax.device_put(tree, sharding)
        return jax.tree.map(
            lambda leaf: (
                leaf if isinstance(leaf, Array) else jax.make_array_from_process_local_data(sharding, leaf, leaf.shape)
            ),
            tree,
        )

    def kept(self, tree: Any) -> Any:
        """A program's results, as arrays of the policy's `xp`."""
        return tree if self.policy.keeps_results else jax.tree.map(np.asarray, tree)

    def _cast(self, leaf: np.ndarray | Array) -> np.ndarray | Array:
        # A value beyond float32 becomes infinite, which fails its own lane.
        with np.errstate(over="ignore"):
            return leaf if isinstance(leaf, Array) else leaf.astype(self._dtypes[leaf.dtype.kind], copy=False)

    def map(
        self,
        program: Callable[..., Any],
        shared: Any,
        items: Callable[[np.ndarray], Any],
        groups: np.ndarray,
        width: int,
        **options: Hashable,
    ) -> Any:
        """The program's results for every item.

        `items` gives the arrays of the items at some indices, and `groups` has one key per item. A batch holds `width`
        items of one group, so its program can compute once what the group shares. `live` is False where the batch is
        padded, with copies of its first item. The `options` are the program's, but for `loops_over`: the
        rows that each step of a long loop passes over.
        """
        indices, results = zip(*self.rounds(program, shared, items, groups, width, **options), strict=True)
        return jax.tree.map(lambda *parts: merged(list(zip(indices, parts, strict=True))), *results)

    def rounds(
        self,
        program: Callable[..., Any],
        shared: Any,
        items: Callable[[np.ndarray], Any],
        groups: np.ndarray,
        width: int,
        **options: Any,
    ) -> Iterator[tuple[np.ndarray, Any]]:
        """For each round of one batch per device: its items, padded with -1, and the batches' results end to end."""
        batches, count = pack(groups, width), self.mesh.size
        batches = np.pad(batches, ((0, -len(batches) % count), (0, 0)), constant_values=-1)
        firsts: np.ndarray = batches[:, :1].clip(min=0)
        filled: np.ndarray = np.where(batches >= 0, batches, firsts)
        shared = self.put(shared)
        at_once = min(self._at_once, self.policy.loops_at_once(options.pop("loops_over", 0)))
        run_round = compiled_round(program, tuple(options.items()), self.mesh)
        layouts = batches.reshape(-1, count * width)
        inputs = (
            self.put((items(rows), indices >= 0), split=True)
            for rows, indices in zip(filled.reshape(layouts.shape), layouts, strict=True)
        )

        def run(batch: tuple) -> Any:
            results = run_round(shared, *batch)
            if self.mesh.is_multi_process:
                results = multihost_utils.process_allgather(jax.block_until_ready(results), tiled=True)
            return self.kept(results)

        return zip(layouts, overlapped(run, inputs, min(at_once, len(layouts))), strict=True)
