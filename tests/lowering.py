"""`python -m tests.lowering` lowers every program that real fits run, as on a TPU, and prints their names."""

import re
from functools import wraps

import jax


def check_lowering(traced):
    assert not [leaf for leaf in jax.tree.leaves(traced.out_info) if leaf.dtype == "float64"]
    for platform in ("cuda", "tpu"):
        text = traced.lower(lowering_platforms=(platform,)).as_text()
        operations = [line for line in text.splitlines() if "stablehlo." in line]
        assert operations
        # Where float64 is allowed, JAX's own functions use it for scalars, ranges and small tables.
        faults = [line for line in operations if re.search(r"\d\dx\d+xf64>|\dx\d\d+xf64>|callback", line)]
        faults += [line for line in operations if "dot_general" in line and "HIGHEST" not in line]
        assert not faults, faults[0]


def checking(jit, seen):
    """`jax.jit`, for functions that lower themselves when first called from outside any other."""

    def decorate(function, **options):
        jitted = jit(function, **options)

        @wraps(function)
        def call(*arguments, **keywords):
            leaves = jax.tree.leaves((arguments, keywords))
            key = (function, *(getattr(leaf, "ndim", leaf if isinstance(leaf, str) else 0) for leaf in leaves))
            if key not in seen and not any(isinstance(leaf, jax.core.Tracer) for leaf in leaves):
                seen.add(key)
                print(function.__name__, flush=True)
                check_lowering(jitted.trace(*arguments, **keywords))
            return jitted(*arguments, **keywords)

        return call if getattr(function, "__module__", "").startswith("jitl") else jitted

    return lambda function=None, **options: (
        decorate(function, **options) if function else lambda f: decorate(f, **options)
    )


if __name__ == "__main__":
    # Before jitl is imported, so that no program is missed.
    jax.jit = checking(jax.jit, set())
    import jitl
    from jitl.runtime import hardware
    from tests import fits

    hardware.is_cpu = hardware.has_float64 = lambda _: False
    for case in fits.FITS + fits.NEURAL:
        fits.answers(fits.fitted(*case))
    jitl.shift_test(*fits.make_data()[:3:2])
    fits.stream_few_rows(setattr)
    fits.precondition_few_rows(setattr)
    for case in fits.STREAMED + fits.PRECONDITIONED:
        fits.answers(fits.fitted(*case))
