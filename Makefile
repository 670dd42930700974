PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: install demo test test-slow test-cluster test-install test-peers bench lint

install: $(INSTALLED)

$(INSTALLED): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@

demo: install
	$(BIN)/dstts demo $(ARGS)

test: install
	$(BIN)/pytest -n 2 --dist worksteal -m "not install and not peers and not cluster and not slow" $(ARGS)

test-slow: install
	$(BIN)/pytest -n 2 --dist worksteal -m "slow and not install" $(ARGS)

test-cluster: install
	$(BIN)/pytest -m cluster $(ARGS)

# The `kokoro` package's own dependencies, spaCy among them, only turn text into phonemes.
test-install: install
	$(BIN)/pip install --quiet --no-deps kokoro==0.9.4
	$(BIN)/pytest -m install $(ARGS)

# Coqui needs an older transformers than dstts does, so it gets an environment of its own. It also needs FFmpeg.
.venv-peers/.installed: tests/peers/requirements.txt
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/pip install --quiet --requirement $<
	touch $@

test-peers: install .venv-peers/.installed
	DSTTS_COQUI_PYTHON=$(CURDIR)/.venv-peers/bin/python $(BIN)/pytest -m peers $(ARGS)

bench: install .venv-peers/.installed
	DSTTS_COQUI_PYTHON=$(CURDIR)/.venv-peers/bin/python $(BIN)/python benchmarks/speed.py $(ARGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
