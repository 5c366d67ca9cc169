PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
WITH_TESTBED := . ./.testbed/env &&

.PHONY: run test test-full lint testbed testbed-full testbed-stop conformance conformance-dind bench lock pins
.NOTPARALLEL:

run: $(INSTALLED)
	@exec $(BIN)/python -m tests.testbed run

test: testbed lint
	$(WITH_TESTBED) $(BIN)/pytest -m "not slow" -n 3 --dist loadfile --no-loadscope-reorder $(ARGS)

test-full: testbed-full lint
	$(WITH_TESTBED) $(BIN)/pytest -n 3 --dist loadgroup --no-loadscope-reorder $(ARGS)

lint: $(INSTALLED)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

testbed: $(INSTALLED)
	@$(BIN)/python -m tests.testbed

testbed-full: $(INSTALLED)
	@$(BIN)/python -m tests.testbed all

testbed-stop: $(INSTALLED)
	@$(BIN)/python -m tests.testbed stop

conformance: testbed
	$(WITH_TESTBED) $(BIN)/python -m tests.conformance $(ARGS)

conformance-dind: testbed
	$(WITH_TESTBED) $(BIN)/python -m tests.conformance.dind $(ARGS)

bench: testbed
	$(WITH_TESTBED) $(BIN)/python -m tests.benchmarks $(ARGS)

# Keeps the present pins where it can. `make lock ARGS=--upgrade` moves them.
lock: | $(BIN)/pip
	$(BIN)/pip install --quiet uv
	$(BIN)/uv pip compile pyproject.toml --extra dev --universal --python-version 3.11 --generate-hashes \
		--quiet --custom-compile-command "make lock" --output-file requirements-dev.txt $(ARGS)
	for tool in tests/providers/tools/*.in; do \
		$(BIN)/uv pip compile $$tool --universal --python-version 3.11 --generate-hashes \
			--quiet --custom-compile-command "make lock" --output-file $${tool%.in}.txt $(ARGS) || exit; \
	done

# Renews the pins of every image. The server's are those of requirements-dev.txt.
pins: testbed
	$(WITH_TESTBED) $(BIN)/fumehood images pin
	$(MAKE) lock ARGS=--upgrade

# The pins are complete. Without --no-deps, an older pip seeks the newest release of a package that is asked for with an extra.
$(INSTALLED): requirements-dev.txt pyproject.toml | $(BIN)/pip
	@echo "Installing Python packages in .venv"
	@$(BIN)/pip install -qq --disable-pip-version-check --require-hashes --no-deps -r requirements-dev.txt
	@$(BIN)/pip install -qq --disable-pip-version-check --no-deps --no-build-isolation --editable .
	@touch $@

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 or newer is needed: make PYTHON=...")'
	$(PYTHON) -m venv .venv
