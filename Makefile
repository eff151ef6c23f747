# `make demo` and `make test` need only Python 3.11+, make and a C compiler.
PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
export PATH := $(BIN):$(PATH)
# Tests start hundreds of processes, and each would otherwise compile what it imports.
unexport PYTHONDONTWRITEBYTECODE

INSTALLED := $(VENV)/installed
BUILDER := build/builder
KERNELS := $(shell find mpi_minimax -name '*.pyx' -o -name '*.pxd')
PYTEST = "$(BIN)/python" -m pytest $(PYTEST_FLAGS)
# After a launcher. mpi4py ends all ranks when one of them fails.
RANK_TESTS = -n 4 python -m mpi4py -m pytest $(PYTEST_FLAGS) -x -q --with-mpi -m mpi \
	-p no:cacheprovider
RANK_SECONDS = 600

.PHONY: install demo test test-alone test-ranks test-full wheel test-install lint reference docs \
	benchmarks

install: $(INSTALLED)

$(INSTALLED): setup.cfg setup.py pyproject.toml $(KERNELS)
	test -x "$(BIN)/python" || $(PYTHON) -m venv "$(VENV)"
	"$(BIN)/python" -m pip install --quiet --no-compile --editable '.[mpich,test,lint]'
	touch "$@"

demo: $(INSTALLED)
	MPIEXEC_TIMEOUT=300 "$(BIN)/mpiexec" -n 4 mpi-minimax run configs/demo.yaml -o demo.h5 --force
	"$(BIN)/mpi-minimax" plot demo.h5 -o demo.png

test: test-alone test-ranks

# Three workers even on two cores, as the tests of faults mostly wait.
test-alone: $(INSTALLED)
	$(PYTEST) -n 3 --dist worksteal -m 'not (mpi or slurm or hosts or install)'

test-ranks: $(INSTALLED)
	timeout $(RANK_SECONDS) mpiexec $(RANK_TESTS) tests/ranks

# Also the long runs, and all cases of each matrix.
test-full: PYTEST_FLAGS += --full
test-full: RANK_SECONDS = 3600
test-full: test

$(BUILDER):
	$(PYTHON) -m venv $@
	$@/bin/pip install --quiet --upgrade build setuptools Cython || { rm -r $@; false; }

# Of the last commit, by way of its source distribution, which must hold all that the build needs.
wheel: | $(BUILDER)
	rm -rf build/wheel dist
	git clone --quiet . build/wheel/clone
	MPI_MINIMAX_SKIP_KERNELS=1 $(BUILDER)/bin/python -m build --no-isolation --sdist \
		--outdir dist build/wheel/clone >build/wheel/sdist.log
	tar -xf dist/*.tar.gz -C build/wheel
	$(BUILDER)/bin/python -m build --no-isolation --wheel --outdir dist build/wheel/mpi_minimax-* \
		>build/wheel/wheel.log

test-install: $(INSTALLED) wheel
	$(PYTEST) tests/test_install.py

lint: $(INSTALLED)
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/mypy"
	"$(BIN)/lint-imports"

# The pages of docs/reference that come from the code, and the spec's JSON Schema.
reference: $(INSTALLED)
	"$(BIN)/python" -m docgen

$(BIN)/mkdocs: | $(INSTALLED)
	"$(BIN)/python" -m pip install --quiet --no-compile --editable '.[docs]'

# Into build/site. A stale reference, or a link or an anchor that leads nowhere, fails it.
docs: $(INSTALLED) $(BIN)/mkdocs
	"$(BIN)/python" -m docgen --check
	"$(BIN)/mkdocs" build

benchmarks: $(INSTALLED)
	"$(BIN)/python" -m benchmarks

include cluster.mk figures.mk
