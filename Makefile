PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test check

demo: .venv/ready
	$(BIN)/evoker explain demo 29

test: .venv/ready
	$(BIN)/pytest

check: .venv/ready
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

.venv/ready: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@
