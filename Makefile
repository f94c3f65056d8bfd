# Each target sets up the environment that it needs. PYTHON must be 3.11 or newer.
PYTHON ?= python3
OUT ?= out/study
BIN = .venv/bin
# The git revision that `make bench` times the commands against: release 0.1.0.
BASELINE ?= 1397689
PIP = -m pip install --quiet --disable-pip-version-check
# Tests and benchmarks bring their own parallelism.
ONE_THREAD = OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1
BENCH = $(ONE_THREAD) $(BIN)/python experiments/benchmarks
PYTEST = pytest -q -n auto --maxprocesses 4 --dist loadfile
# Stops with a plain reason before an old Python can make, or fill, an environment.
NEW_ENOUGH = -c 'import sys; sys.version_info >= (3, 11) or sys.exit("perturb needs Python 3.11 or newer, but %s is %d.%d: %s" % (sys.executable, sys.version_info[0], sys.version_info[1], sys.argv[1]))'

.PHONY: study paper test test-slow test-oldest test-browser lint docs wheel bench python

study: .venv/has-core
	$(BIN)/perturb study --out $(OUT)

paper: .venv/has-core
	$(BIN)/perturb paper --out out/paper

test: .venv/has-test
	$(ONE_THREAD) $(BIN)/$(PYTEST) -m "not slow and not browser"

test-slow: .venv/has-test
	$(ONE_THREAD) $(BIN)/$(PYTEST) -m "slow and not browser"

test-oldest: .venv-oldest/ready
	$(ONE_THREAD) .venv-oldest/bin/$(PYTEST) -m "not slow and not browser"

test-browser: .venv/has-test .venv/has-browser
	$(BIN)/pytest -q -m browser tests/report/test_browser.py

lint: .venv/has-test .venv/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

docs: .venv/has-docs
	rm -rf out/manual
	$(BIN)/sphinx-build --quiet --fail-on-warning --conf-dir docs . out/manual

wheel: .venv/has-lint
	$(BIN)/python -m build --outdir dist

# The scripts that read outside data come last, so that what they skip is the last thing printed.
bench: .venv/has-bench
	$(BENCH)/speed.py
	$(BENCH)/memory.py
	$(BENCH)/check.py
	$(BENCH)/prediction_stress.py
	$(BENCH)/prediction_models.py
	$(BENCH)/prediction_budget.py
	$(BENCH)/edit_verdicts.py
	$(BENCH)/commands.py $(BASELINE) $(if $(KOI),--koi "$(KOI)")
	$(BENCH)/prediction.py
	$(BENCH)/flips.py $(if $(UCI),"$(UCI)")
	$(BENCH)/error_bars.py
	$(BENCH)/upgrade.py
	$(BENCH)/tables.py

python:
	@$(PYTHON) $(NEW_ENOUGH) 'name another, as in make PYTHON=python3.12'

.venv/has-core: pyproject.toml | python
	@test ! -e $(BIN)/python || $(BIN)/python $(NEW_ENOUGH) 'delete .venv and try again'
	$(PYTHON) -m venv .venv
	$(BIN)/python $(PIP) --editable .
	touch $@

.venv/has-%: .venv/has-core
	$(BIN)/python $(PIP) --editable '.[$*]'
	touch $@

.venv-oldest/ready: pyproject.toml | python
	$(PYTHON) -m venv --clear .venv-oldest
	sed -n '/^dependencies/,/^test/s/.*"\(.*\)>=\(.*\)".*/\1==\2/p' $< | grep -v pytest > .venv-oldest/pins.txt
	.venv-oldest/bin/python $(PIP) --editable '.[test]' --requirement .venv-oldest/pins.txt
	touch $@
