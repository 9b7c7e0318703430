VENV ?= .venv
BIN := $(VENV)/bin
# The first Python 3.14 or newer. pyenv's shims follow .python-version, which may name a version
# that is not installed, so they are also tried outside this directory.
PYTHON ?= $(shell for directory in . /; do for name in python3 python3.15 python3.14; do \
	(cd $$directory && $$name -c 'import sys; assert sys.version_info >= (3, 14); print(sys.executable)') \
	2>/dev/null && exit; done; done)
KERNEL_TESTS := $(addprefix tests/,correction evaluation kernels learning report tuning)

.PHONY: demo test lint test-bounds test-sequences test-browser test-consumers test-cluster

demo: $(VENV)/core
	$(BIN)/hemdag demo --force

test: $(VENV)/test
	$(BIN)/pytest -q -n 2 --dist loadfile

lint: $(VENV)/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Kernels do not check their indices unless they are compiled to.
test-bounds: $(VENV)/test
	NUMBA_BOUNDSCHECK=1 $(BIN)/pytest -q -n 2 --dist loadfile $(KERNEL_TESTS)

# The tests that `make test` skips without torch and DIAMOND. Needs DIAMOND on PATH.
test-sequences: $(VENV)/embedding
	diamond version
	$(BIN)/pytest -q -n 2 --dist loadfile tests/sequences

# Python compiles the few modules of torch that are imported; pip would compile them all.
$(VENV)/embedding: $(VENV)/test
	$(BIN)/pip install -q --no-compile -c deploy/constraints.txt -e ".[embedding]"
	@touch $@

# Other programs read what we write. Needs GenomeTools on PATH. ontobio holds matplotlib and
# pyparsing at old versions, so it gets an environment of its own.
test-consumers: $(VENV)/test $(VENV)/ontobio
	gt --version >/dev/null
	ONTOBIO_PYTHON="$(abspath $(VENV))/ontobio/bin/python" $(BIN)/pytest -q tests/io/test_writers.py \
		-k "ontobio or genometools or goatools"

$(VENV)/ontobio: | $(BIN)/python
	$(BIN)/python -m venv $@
	$@/bin/pip install -q --no-compile "ontobio>=2.9.12,<3" || (rm -r $@; false)

# Needs Chromium on PATH.
test-browser: $(VENV)/dev
	$(BIN)/pytest -q -m browser

# Installs SLURM, a Kubernetes API server and an S3 server; needs root and micromamba.
test-cluster: $(VENV)/test
	PATH="$(abspath $(BIN)):$$PATH" .ci/cluster

$(BIN)/python:
	"$(or $(PYTHON),$(error Python 3.14 or newer is not on PATH. Give its path as PYTHON=))" -m venv $(VENV)

$(VENV)/core: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e .
	@touch $@

$(VENV)/test $(VENV)/dev: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e ".[$(@F)]"
	@touch $@
