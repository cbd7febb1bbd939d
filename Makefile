# Each target first sets up what it needs in $(VENV).
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

# The [cuda] extra is installed where there is an NVIDIA driver. CUDA=yes or CUDA=no overrides that.
CUDA ?= $(shell nvidia-smi -L >/dev/null 2>&1 && echo yes || echo no)
EXTRAS := $(if $(filter yes,$(CUDA)),cuda)
needs = $(addprefix $(VENV)/.installed-,$(1) $(EXTRAS))

.PHONY: help demo setup test test-oldest test-vulkan lint format docs release
.NOTPARALLEL:

help:
	@echo "make demo    run a kernel, catch an access out of bounds and decode an image"
	@echo "make setup   install inbounds and its development tools in $(VENV)"
	@echo "make test    run the tests on all cores; ARGS='-k name' goes to pytest"
	@echo "make test-oldest  run them with the oldest libraries admitted; TORCH=no saves 3 GB of downloads"
	@echo "make test-vulkan  run every test that takes a device on your Vulkan GPU; DEVICE=vulkan:1 names another"
	@echo "make lint    check style, types and the layers of imports"
	@echo "make format  format the code, sort its imports and write docs/cli.md"
	@echo "make docs    build the site in build/site"
	@echo "make release build the wheel in dist, and try it and a git install in new environments"

demo: $(call needs,examples)
	$(BIN)/python examples/demo.py

setup: $(call needs,dev)

test: setup
	$(BIN)/pytest -n auto --dist worksteal $(ARGS)

DEVICE ?= vulkan

test-vulkan: setup
	INBOUNDS_TEST_GPU=$(DEVICE) $(BIN)/pytest -m vulkan -n auto --dist worksteal $(ARGS)

# The libraries that users need are pinned at their lower bounds. The tools of the tests are the newest that fit.
OLDEST := build/oldest
OLDEST_EXTRAS := cuda dask dicom examples pillow zarr $(if $(filter no,$(TORCH)),,torch)

test-oldest: | $(BIN)/pip
	$(BIN)/pip install --quiet uv
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(OLDEST)
	$(BIN)/uv pip compile --quiet --python $(OLDEST) --resolution lowest-direct --no-deps \
		$(addprefix --extra ,$(OLDEST_EXTRAS)) --output-file $(OLDEST)/pins.txt pyproject.toml
	$(BIN)/uv pip install --quiet --python $(OLDEST) --requirements $(OLDEST)/pins.txt --editable ".[test]"
	$(OLDEST)/bin/pytest -n auto --dist worksteal $(ARGS)

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: setup
	$(BIN)/ruff check --select I --fix .
	$(BIN)/ruff format .
	$(BIN)/python docs/make_cli.py

docs: $(call needs,docs)
	$(BIN)/sphinx-build --quiet --fail-on-warning --fresh-env docs build/site

release: $(call needs,dev)
	$(BIN)/python -m build --outdir dist . >/dev/null
	.ci/installs $(BIN)/python

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || \
		{ echo "inbounds needs Python 3.11 or later: name one with PYTHON=python3.11" >&2; exit 1; }
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable ".[$*]"
	@touch $@
