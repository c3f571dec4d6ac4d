PYTHON ?= python3
VENV ?= .venv
# Extra requirements for pip, such as jax==0.11.1.
PINS ?=
BIN := $(VENV)/bin

.PHONY: demo test test-slow lint benchmark device

$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --upgrade --editable ".[test]" $(PINS)
	touch $@

# Only the targets that need them get the other extras. The benchmarks' peers need Python 3.14.
$(VENV)/installed-%: $(VENV)/installed
	$(BIN)/python -m pip install --quiet --editable ".[$*]" $(PINS)
	touch $@

demo: $(VENV)/installed
	$(BIN)/jitl demo

# Two workers fill two cores, and idle BLAS threads would spin beside them.
test test-slow: export OMP_NUM_THREADS = 1
test: $(VENV)/installed
	$(BIN)/python -m pytest -n 2 --dist loadfile -m "not slow" $(ARGS)

test-slow: $(VENV)/installed
	$(BIN)/python -m pytest -n 2 -m slow $(ARGS)

lint: $(VENV)/installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

benchmark: $(VENV)/installed-benchmark
	$(BIN)/python -m benchmarks.tuning
	$(BIN)/python -m benchmarks.sweep
	$(BIN)/python -m benchmarks.accuracy
	$(BIN)/python -m benchmarks.small_jobs
	$(BIN)/python -m benchmarks.diw
	$(BIN)/python -m benchmarks.scale million

device: $(VENV)/installed-benchmark
	$(BIN)/python -m benchmarks.device
