import numpy as np
import pytest
from scipy import stats

from benchmarks import guard as benchmark

pytestmark = pytest.mark.usefixtures("data_folder")


def test_hypothyroid_without_tsh_is_stopped_by_name():
    assert list(benchmark.blanked_tsh(np.random.default_rng(1), splits=4)) == [["TSH"]] * 4


@pytest.mark.slow
def test_fewer_than_one_honest_batch_in_a_thousand_is_stopped():
    rng = np.random.default_rng(1)
    stopped = [
        bool(report.broken)
        for _, columns, _ in benchmark.data_sets()
        for report in benchmark.honest_batches(columns, rng, splits=150)
    ]
    assert stats.binomtest(sum(stopped), len(stopped), 0.001, alternative="less").pvalue < 0.05
