# Each target first installs what it needs into .venv. Pass arguments on with ARGS: make test ARGS="-k filter".
PYTHON ?= python3
BIN := .venv/bin
# Tests often wait for a server, so there is one more worker than cores.
WORKERS ?= $(shell expr $$(nproc) + 1)

.PHONY: demo test test-unit lint test-container bench

demo: .venv/.embed
	$(BIN)/pgvec demo $(ARGS)

test: .venv/.dev
	$(BIN)/python -m pytest --numprocesses $(WORKERS) --dist loadfile --no-loadscope-reorder --cov $(ARGS)

test-unit: .venv/.dev
	$(BIN)/python -m pytest tests/unit $(ARGS)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The script exits with 77, and says why, where no container engine can start.
test-container: .venv/.dev
	.ci/test-container $(ARGS) $(if $(NO_ENGINE_OK),|| [ $$? = 77 ])

bench: .venv/.bench
	$(BIN)/python -m benchmarks $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.embed .venv/.dev .venv/.bench: .venv/.%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@
