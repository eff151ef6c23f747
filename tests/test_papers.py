"""The iterates are those of the papers' recursions."""

import papers
import pytest
from support import solve


@pytest.mark.parametrize("case", papers.DSGDA_CASES)
def test_dsgda_is_algorithm_1(tmp_path, case):
    papers.check_dsgda(solve, tmp_path, *papers.DSGDA_CASES[case])


@pytest.mark.parametrize("strategy", papers.DAMA_STRATEGIES)
def test_strategy_is_equation_3(tmp_path, strategy):
    papers.check_dama(solve, tmp_path, strategy, "grace")


@pytest.mark.parametrize("estimator", papers.GRACE_CASES)
def test_estimator_is_a_case_of_equations_48_and_49(tmp_path, estimator):
    papers.check_dama(solve, tmp_path, "ed", estimator)
