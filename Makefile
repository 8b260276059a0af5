PYTHON ?= python3
BIN := .venv/bin
NEWEST ?= python3.15

.PHONY: demo test test-newest test-install lint types imports parity bench results pictures

demo: .venv/with-base
	$(BIN)/tinygrad-rnn unroll

test: .venv/with-test
	$(BIN)/python -m pytest -n auto --ignore tests/parity --ignore tests/install

# Steps and names are read from bytecode, which each Python changes. Only these tests' needs are
# installed, since clevercsv has no wheel for 3.15. In this folder, pyenv would offer only 3.14.
test-newest:
	cd / && $(NEWEST) -m venv "$(CURDIR)/.venv/newest"
	.venv/newest/bin/python -m pip install --quiet --no-deps --editable .
	.venv/newest/bin/python -m pip install --quiet --no-warn-conflicts numpy networkx graphviz \
		pygraphviz safetensors matplotlib ipython pytest hypothesis
	.venv/newest/bin/python -m pytest tests/sequences tests/viz/graph

# Builds the wheel and installs it in clean environments, so it needs a package index.
test-install: .venv/with-dev
	$(BIN)/python -m pytest -n 2 tests/install

lint: .venv/with-dev types imports
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .

# These tools do not follow the mapping of viz/ and demos/, so lay the source out as the wheel does.
AS_INSTALLED = tree=$$(mktemp -d) && trap 'rm -rf "$$tree"' EXIT && cp -Rp tinygrad_rnn $$tree && \
	cp -Rp viz demos $$tree/tinygrad_rnn && cd $$tree &&

types: .venv/with-dev
	$(AS_INSTALLED) "$(CURDIR)/$(BIN)/mypy" --config-file "$(CURDIR)/pyproject.toml" \
		--cache-dir "$(CURDIR)/.mypy_cache" -p tinygrad_rnn

imports: .venv/with-dev
	$(AS_INSTALLED) "$(CURDIR)/$(BIN)/lint-imports" --no-cache --no-logo "$(CURDIR)/pyproject.toml"

parity: .venv/with-test .venv/with-peers
	$(BIN)/python -m pytest tests/parity

bench: .venv/with-test .venv/with-peers
	$(BIN)/python -m benchmarks

results: .venv/with-test
	$(BIN)/python -m benchmarks.results $(RESULTS)

pictures: .venv/with-test
	$(BIN)/python docs/make_pictures.py $(PICTURES)
	$(BIN)/python docs/make_tour.py

$(BIN)/python:
	$(PYTHON) -m venv .venv

# One stamp per extra, so that each target installs only what it needs.
.venv/with-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".$(if $(filter base,$*),,[$*])"
	touch $@
