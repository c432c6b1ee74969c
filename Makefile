# Each target first installs what it needs into .venv. Pass arguments on with ARGS: make test ARGS="-k filter".
PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint test-container bench

demo: .venv/.embed
	$(BIN)/pgvec demo $(ARGS)

test: .venv/.dev
	$(BIN)/python -m pytest $(ARGS)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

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
