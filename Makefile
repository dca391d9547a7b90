PYTHON ?= python3
FUZZ_S ?= 60
# Twice the cores, since many tests spend their time waiting for other programs.
WORKERS ?= $(shell $(PYTHON) -c "import os; print(2 * os.cpu_count())")
BIN := .venv/bin
NODE_VERSION := 22.22.3
WITH_NODE := PATH="$(CURDIR)/.programs/node/bin:$$PATH"
export PATH := $(CURDIR)/$(BIN):$(PATH)

.PHONY: demo test test-interpreted test-install test-cluster soak fuzz bench lint lint-js arm-wheels compile

demo: .venv/installed
	$(BIN)/wakepost demo $(ARGS)

test: compile .venv/programs
	$(BIN)/pytest -n $(WORKERS) $(ARGS)

test-interpreted: .venv/programs
	WAKEPOST_INTERPRETED=1 $(BIN)/pytest -n $(WORKERS) $(ARGS)

test-install: .venv/developing
	$(BIN)/pytest -n auto -m install $(ARGS)

test-cluster: compile .venv/programs
	$(BIN)/pytest -m cluster $(ARGS)

soak: compile .venv/programs
	$(BIN)/pytest -n auto -m soak $(ARGS)

# Not in the dev extra, since atheris has wheels for few platforms.
fuzz: .venv/developing
	$(BIN)/pip install --quiet atheris
	$(BIN)/python -m host_tests.fuzz.run decoder -max_total_time=$(FUZZ_S)
	$(BIN)/python -m host_tests.fuzz.run broker -max_total_time=$(FUZZ_S)

bench: compile .venv/programs
	$(BIN)/wakepost bench $(or $(ARGS),broker)

lint: .venv/developing .venv/stubs lint-js
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/mypy --config-file firmware/mypy.ini
	$(BIN)/lint-imports
	find firmware -name '*.py' | xargs -n 1 $(BIN)/mpy-cross -o .venv/checked.mpy

lint-js: .venv/eslint
	$(WITH_NODE) .ci/eslint/node_modules/.bin/eslint --config .ci/eslint/eslint.config.js --max-warnings 0 \
		gateway/wakepost_gateway/web/static

# A Pi must not have to compile any dependency.
arm-wheels: .venv/installed
	for python in 3.11 3.13; do \
		$(BIN)/pip install --quiet --dry-run --ignore-installed --target build/arm --only-binary=:all: \
			--python-version $$python --platform manylinux2014_aarch64 --platform manylinux_2_28_aarch64 . || exit 1; \
	done

# Does nothing if the build is current. With no C compiler it fails, and the gateway runs interpreted.
compile: .venv/developing
	-$(BIN)/python hatch_build.py

.venv/installed: pyproject.toml
	@echo "Installing into .venv. The first time, compiling the broker takes a minute or so."
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable .
	@touch $@

.venv/developing: .venv/installed
	$(BIN)/pip install --quiet --editable '.[dev]'
	@touch $@

.venv/programs: .venv/developing host_tests/support/programs/fetch.py
	$(BIN)/python -m host_tests.support.programs.fetch
	@command -v chromium >/dev/null || $(BIN)/playwright install chromium || echo "Found no browser to test with."
	@touch $@

# ESLint's npm project is in .ci/eslint, because the package.json at the root is MicroPython's manifest for mip.
.venv/eslint: .venv/developing .ci/eslint/package-lock.json
	$(BIN)/python -c 'from host_tests.support.programs.fetch import fetch; fetch("node", ["nodejs ==$(NODE_VERSION)"])'
	cd .ci/eslint && $(WITH_NODE) npm ci
	@touch $@

.venv/stubs: .venv/installed firmware/stubs.txt
	$(BIN)/pip install --quiet --upgrade --no-deps --target .programs/esp32-stubs -r firmware/stubs.txt
	@touch $@
