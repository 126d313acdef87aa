PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# Tests that start Flink or a server are heavy, and run one at a time.
HEAVY := flink or cluster or server
OLDEST_BEAM := $(shell sed -n 's/.*"apache-beam>=\([0-9.]*\),.*/\1/p' pyproject.toml)
TESTS_OF_BEAM := $(addprefix tests/,test_beam_internals.py test_stage.py test_runners.py test_local.py scoring/test_pipelines.py)

.PHONY: demo install test test-quick test-oldest-beam lint benchmark

demo: install
	$(BIN)/python -m pipelines.sgd $(ARGS)

install: $(VENV)/.installed

test: test-quick
	$(BIN)/python -m pytest -m "$(HEAVY)"

test-quick: $(VENV)/.installed-tools
	$(BIN)/python -m pytest -m "not ($(HEAVY))" --numprocesses auto --maxprocesses 8 --dist worksteal

test-oldest-beam: $(VENV)-oldest/.installed
	$(VENV)-oldest/bin/python -m pytest -m "not server" $(TESTS_OF_BEAM)

lint: $(VENV)/.installed-tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

benchmark: $(VENV)/.installed-tools $(VENV)-peers/.installed
	$(BIN)/python -m benchmarks --peers_python $(VENV)-peers/bin/python $(ARGS)

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.installed-tools: $(VENV)/.installed
	$(BIN)/python -m pip install --quiet --editable ".[test,lint]"
	touch $@

$(VENV)-oldest/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)-oldest
	$(VENV)-oldest/bin/python -m pip install --quiet --editable ".[test]" "apache-beam==$(OLDEST_BEAM)"
	touch $@

$(VENV)-peers/.installed: benchmarks/requirements.txt
	$(PYTHON) -m venv $(VENV)-peers
	$(VENV)-peers/bin/python -m pip install --quiet --requirement $<
	touch $@
