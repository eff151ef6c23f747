# Tests that need system packages. On Debian: slurm-wlm munge iproute2 openmpi-bin
# libpmix-dev.
OPENMPI_EXEC ?= mpiexec.openmpi
OPENMPI_LIBRARY ?= libmpi.so.40
# Between them, these make every kind of MPI call. tests/ranks runs all.
OPENMPI_FILES := conditions_on_ranks field_on_ranks inside_a_program monitor papers_on_ranks
OPENMPI_TESTS ?= $(OPENMPI_FILES:%=tests/ranks/test_%.py) \
	-k 'test_dsgda or (a_mix_has and 7) or begun_alone \
	or inside_a_program or own_agents or (dense_statement and estimator)'

.PHONY: test-hosts test-slurm test-openmpi test-openmpi-faults test-openmpi-ranks

test-hosts: $(INSTALLED)
	timeout 600 tests/hosts/with-hosts $(PYTEST) tests/hosts

test-slurm: $(INSTALLED)
	timeout 900 tests/slurm/with-slurm $(PYTEST) -m slurm tests/slurm

test-openmpi: test-openmpi-faults test-openmpi-ranks

# mpi4py would otherwise load the MPICH wheel.
test-openmpi-%: export MPI4PY_LIBMPI = $(OPENMPI_LIBRARY)
test-openmpi-%: export MPIEXEC = $(OPENMPI_EXEC)
test-openmpi-%: export EXPECTED_MPI = Open MPI
test-openmpi-%: export OMPI_ALLOW_RUN_AS_ROOT = 1
test-openmpi-%: export OMPI_ALLOW_RUN_AS_ROOT_CONFIRM = 1
test-openmpi-%: export OMPI_MCA_rmaps_base_oversubscribe = 1
test-openmpi-%: export OMPI_MCA_mpi_yield_when_idle = 1
test-openmpi-%: export OMPI_MCA_btl = self,vader

test-openmpi-faults: $(INSTALLED)
	$(PYTEST) -x -m openmpi tests/faults

test-openmpi-ranks: $(INSTALLED)
	timeout $(RANK_SECONDS) $(OPENMPI_EXEC) $(RANK_TESTS) $(OPENMPI_TESTS)
