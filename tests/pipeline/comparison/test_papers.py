import pytest

from benchmarks import singleton_estimates, singleton_paper

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("data_folder")]


def test_a_short_run_is_near_the_singleton_error_papers_tables():
    ours = singleton_paper.reproduce(singleton_paper.SHORT)
    assert len(ours) == 20
    assert singleton_paper.missed(ours, singleton_paper.SHORT_SLACK) == []


@pytest.mark.parametrize("name", ["kr-vs-kp", "segment"])
def test_singleton_error_is_near_each_labels_error_fit_by_fit(name):
    assert singleton_estimates.measure(name, fits=5, trees=50).misses == []
