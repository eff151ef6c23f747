"""Real ranks against the papers' own recursions, on minibatches."""

import papers
import pytest

import mpi_minimax

pytestmark = pytest.mark.mpi


@pytest.mark.parametrize("case", ["minibatches", "full with penalty"])
def test_dsgda(shared, case):
    papers.check_dsgda(mpi_minimax.run, shared, *papers.DSGDA_CASES[case])


@pytest.mark.parametrize("strategy", papers.DAMA_STRATEGIES)
def test_dama(shared, strategy):
    papers.check_dama(mpi_minimax.run, shared, strategy, "grace", rounds=8)
