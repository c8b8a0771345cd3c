PYTHON ?= python3
OLDEST_PYTHON ?= 3.11
# The newest for which every dependency has a wheel.
NEWEST_PYTHON ?= 3.14
TESTS ?= -n 2
BIN := .venv/bin
ONE_THREAD := OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 MKL_NUM_THREADS=1

# PyTorch and JAX are large, so they get an environment of their own. On Linux, some releases of
# PyTorch bring gigabytes of CUDA, so the release is fixed.
AUTODIFF := .venv/autodiff
TORCH ?= torch==2.13.0

# A new environment, with its own compiled code: $(1) names it, $(2) is its Python, as a version
# or a path, and $(3) says which versions of the dependencies it gets.
VERSIONS ?= .venv/versions
define test_with
$(BIN)/uv venv --quiet --clear --python $(2) $(VERSIONS)/$(1)
$(BIN)/uv pip install --quiet --python $(VERSIONS)/$(1) --resolution $(3) \
	--only-binary :all: --no-binary occufrl --editable '.[test]'
$(ONE_THREAD) NUMBA_CACHE_DIR=$(abspath $(VERSIONS)/$(1))/numba \
	PATH=$(abspath $(VERSIONS)/$(1))/bin:"$$PATH" pytest -q $(TESTS)
endef

.PHONY: demo test test-autodiff bench-autodiff bench-peers test-versions test-lowest test-newest lint docs bench clean

demo: .venv/installed
	$(BIN)/occufrl compare riverswim --adversary corrupted --episodes 1000 --seeds 8 --jobs 2 \
		--learner anytime-ftrl --learner anytime-ftrl:transitions=unknown \
		--learner ftrl --learner psrl --learner ucbvi

# Each worker starts on its own half of the order in tests/conftest.py.
test: .venv/installed-dev
	$(ONE_THREAD) $(BIN)/pytest -q -n 2 --dist worksteal

test-autodiff: $(AUTODIFF)/installed
	$(ONE_THREAD) PATH=$(abspath $(AUTODIFF))/bin:"$$PATH" pytest -q tests/autodiff \
		tests/project/test_notebooks.py -m autodiff

bench-autodiff: $(AUTODIFF)/installed
	$(AUTODIFF)/bin/python -m pip install --quiet cvxpylayers
	$(ONE_THREAD) $(AUTODIFF)/bin/python benchmarks/layer_beside_cvxpylayers.py

# MFGLib gets this environment's CPU build of PyTorch, and must not downgrade its OSQP.
# rlberry needs an old Gymnasium, so it gets a folder of its own.
bench-peers: $(AUTODIFF)/installed .venv/installed-dev
	$(BIN)/python -m pip install --quiet --upgrade --no-deps --target .venv/rlberry \
		rlberry-scool==0.7.3 rlberry==0.7.3 gymnasium==0.29.1 adastop dill docopt joblib pyyaml
	PYTHONPATH=.venv/rlberry $(ONE_THREAD) $(BIN)/python benchmarks/features_beside_rlberry.py
	$(AUTODIFF)/bin/python -m pip install --quiet 'optuna<4'
	$(AUTODIFF)/bin/python -m pip install --quiet --no-deps mfglib==0.3.0
	$(ONE_THREAD) $(AUTODIFF)/bin/python benchmarks/crowd_beside_mfglib.py

test-versions: test-lowest test-newest

test-lowest: .venv/uv
	$(call test_with,lowest,$(OLDEST_PYTHON),lowest-direct)

test-newest: .venv/uv
	$(call test_with,newest,$(NEWEST_PYTHON),highest)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/installed-docs
	rm -rf site
	$(BIN)/sphinx-build --quiet --fail-on-warning --conf-dir docs/site . site/html
	@echo "Open site/html/index.html"

bench: .venv/installed-dev
	$(BIN)/python -m pip install --quiet qoco
	$(BIN)/occufrl compile
	for script in benchmarks/bench_*.py; do $(ONE_THREAD) $(BIN)/python $$script || exit 1; done

clean:
	rm -rf .venv site .mypy_cache .pytest_cache .ruff_cache

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[gymnasium]'
	touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@ .venv/installed

$(AUTODIFF)/installed: pyproject.toml | $(BIN)/python
	$(PYTHON) -m venv $(AUTODIFF)
	$(AUTODIFF)/bin/python -m pip install --quiet '$(TORCH)'
	$(AUTODIFF)/bin/python -m pip install --quiet --editable '.[test,torch,jax]'
	touch $@

.venv/installed-docs: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[docs]'
	touch $@

.venv/uv: | $(BIN)/python
	$(BIN)/python -m pip install --quiet uv
	touch $@
