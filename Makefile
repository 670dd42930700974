PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
UV := $(BIN)/uv

# INSTALLER=uv is several times as fast, but does not read pip's settings, such as a mirror.
INSTALLER ?= pip
into = $(if $(filter uv,$(INSTALLER)),$(UV) pip install --python $(1),$(1)/bin/pip install) --quiet

.PHONY: install demo test test-slow test-cluster test-install test-environments test-peers bench lint

install: $(INSTALLED)

$(UV):
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet uv

$(INSTALLED): pyproject.toml | $(UV)
	$(call into,.venv) --editable ".[dev]"
	touch $@

demo: install
	$(BIN)/dstts demo $(ARGS)

# SLOW=1 adds the tests of test-slow, which then share imports and fixtures with the others.
test: install
	$(BIN)/pytest -n 2 --dist worksteal -m "not install and not peers and not cluster$(if $(SLOW),, and not slow)" $(ARGS)

test-slow: install
	$(BIN)/pytest -n 2 --dist worksteal -m "slow and not install" $(ARGS)

test-cluster: install
	$(BIN)/pytest -m cluster $(ARGS)

# Each dependency at its floor. Many of those have no wheels for a later Python.
.venv-lowest/.installed: pyproject.toml | $(UV)
	$(UV) venv --quiet --clear --python 3.11 .venv-lowest
	$(UV) pip install --quiet --python .venv-lowest --resolution lowest-direct --requirement $< --extra demo
	touch $@

# The `kokoro` package's own dependencies, spaCy among them, only turn text into phonemes.
test-install: install .venv-lowest/.installed
	$(call into,.venv) --no-deps kokoro==0.9.4
	$(BIN)/pytest -m "install and not environments" $(ARGS)

test-environments: install
	$(BIN)/pytest -m environments $(ARGS)

# Coqui needs an older transformers than dstts does, so it gets an environment of its own. It also needs FFmpeg.
.venv-peers/.installed: tests/peers/requirements.txt | $(UV)
	$(PYTHON) -m venv .venv-peers
	$(call into,.venv-peers) --requirement $<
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
