# Each target sets up its own virtual environment. ARGS is passed on: make test ARGS="-k vote"
DEFAULT_VERSION := $(shell cat .python-version)

# The first interpreter of that version. Another one gets its own environment, such as .venv-3.15.
PYTHON ?= $(shell \
	for python in python$(DEFAULT_VERSION) python3 .venv/bin/python \
		"$$(uv python find $(DEFAULT_VERSION) 2>/dev/null)"; do \
		"$$python" -V 2>/dev/null | grep -qF " $(DEFAULT_VERSION)." && echo "$$python" && break; \
	done)
get_version = $(shell "$(1)" -c 'import sys; print(*sys.version_info[:2], sep=".")' 2>/dev/null)
VERSION := $(call get_version,$(PYTHON))
VENV := .venv$(addprefix -,$(filter-out $(DEFAULT_VERSION),$(VERSION)))
BIN := $(VENV)/bin

ifeq ($(VERSION),)
$(error Cannot find $(or $(PYTHON),Python $(DEFAULT_VERSION)). Install it with \
	`uv python install $(DEFAULT_VERSION)`, `pyenv install $(DEFAULT_VERSION)` or from python.org, \
	or pass an interpreter as PYTHON=path. With PYTHON=python3.15, all but PyTorch Geometric works)
endif
ifneq ($(filter-out $(VERSION),$(call get_version,$(BIN)/python)),)
$(error $(VENV) was made with another Python than $(VERSION). Remove it, and run make again)
endif

PYTEST := $(BIN)/pytest -n 2 --dist loadfile -rsfE

.PHONY: demo test test-core lint

demo: $(VENV)/demo-ready
	$(BIN)/topoloom demo $(ARGS)

test: lint
	$(PYTEST) $(ARGS)

# The tests without their slowest directories. CI runs this on Python 3.15.
SLOW_TESTS := batch local operating optimize planner_training providers

test-core: $(VENV)/test-ready
	$(PYTEST) $(addprefix --ignore=tests/,$(SLOW_TESTS)) $(ARGS)

lint: $(VENV)/test-ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy --strict

# On Linux the usual torch brings gigabytes of CUDA wheels. For the CPU build, set TORCH_INDEX to
# the index that PyTorch's install page gives for it. torch goes in first, so nothing replaces it.
TORCH_REQUIREMENT := $(shell grep -o '"torch>=[^"]*"' pyproject.toml)

$(VENV)/demo-ready: pyproject.toml
	test -x $(BIN)/python || "$(PYTHON)" -m venv $(VENV)
	$(if $(TORCH_INDEX),$(BIN)/pip install --quiet --index-url "$(TORCH_INDEX)" $(TORCH_REQUIREMENT))
	$(BIN)/pip install --quiet --no-compile --editable ".[all]"
	touch $@

$(VENV)/test-ready: $(VENV)/demo-ready
	$(BIN)/pip install --quiet --no-compile --editable ".[all,dev]"
	touch $@
