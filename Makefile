PYTHON ?= python3
export PATH := $(CURDIR)/.venv/bin:$(PATH)

.PHONY: demo test lint

demo: .venv/installed
	.venv/bin/wakepost demo $(ARGS)

test: .venv/programs
	.venv/bin/pytest -n auto $(ARGS)

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	.venv/bin/pip install --quiet --editable .
	touch $@

.venv/developing: .venv/installed
	.venv/bin/pip install --quiet --editable '.[dev]'
	touch $@

.venv/programs: .venv/developing host_tests/support/fetch.py
	.venv/bin/python -m host_tests.support.fetch
	touch $@
