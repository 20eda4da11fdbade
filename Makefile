NEW_ENOUGH := import sys; sys.exit(sys.version_info < (3, 11))
PYTHON ?= $(shell for p in python3 python3.11 python3.12 python3.13 python3.14; do $$p -c '$(NEW_ENOUGH)' 2>/dev/null && echo $$p && break; done)
BIN := .venv/bin
# A worker takes a whole file, so that its set-up is done once, in the order that tests/conftest.py gives.
PYTEST := $(BIN)/pytest --dist loadfile --no-loadscope-reorder

.PHONY: quickstart test quick lint types all-tests bytecode bench gpu install

quickstart: install
	$(BIN)/kshot run quickstart

# Every check. mypy runs beside pytest.
test: lint
	@$(MAKE) --no-print-directory --jobs 2 all-tests types

# The linters, and the tests that are not marked slow.
quick: lint bytecode
	$(PYTEST) -n 2 -m 'not slow'

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports

types: install
	$(BIN)/mypy

# One worker more than two cores have, because the tests of Ray and of servers often wait.
all-tests: bytecode
	$(PYTEST) -n 3

# Where PYTHONDONTWRITEBYTECODE is set, every process that a test starts would compile kshot again.
bytecode: install
	@$(BIN)/python -m compileall -q study trainables search_spaces reports

MINI_IMAGENET = "$(or $(KSHOT_DATA),$(error Set KSHOT_DATA to the folder that holds mini-imagenet))/mini-imagenet"

bench: install
	$(BIN)/python -m benchmarks.side_by_side $(MINI_IMAGENET) $(ROWS)
	$(if $(ROWS),,for name in methods easyfsl_methods commands readers predict transfer trials; do $(BIN)/python -m benchmarks.$$name || exit; done)

gpu: install
	@$(BIN)/python -c 'import sys, torch; torch.cuda.is_available() or sys.exit("torch finds no CUDA device.")'
	$(BIN)/pytest -m gpu
	$(BIN)/python -m benchmarks.side_by_side $(MINI_IMAGENET) gpu

install: .venv/.installed

.venv/.installed: pyproject.toml constraints.txt
	@test -n "$(PYTHON)" || { echo "kshot needs Python 3.11 or newer. Name one: make PYTHON=/path/to/python"; exit 1; }
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --constraint constraints.txt --editable '.[dev]'
	@touch $@
