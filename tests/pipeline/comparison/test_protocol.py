import os
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest

from sureset import InputError
from sureset._base.parallel import thread_count
from sureset.pipeline.comparison import protocol
from sureset.pipeline.comparison.protocol import Experiment, Spread, each_run, read_levels
from sureset.pipeline.fitting.splitting import DuplicateGroups


def parts(run):
    return run.training, run.calibration, run.test


def test_a_split_is_training_then_calibration_then_test_in_every_class():
    labels = np.repeat([0, 1, 2], [700, 200, 100])
    runs = list(Experiment.read(split="60/30/10", seeds="13,25").runs(labels))
    for run in runs:
        counts = [np.bincount(labels[part]).tolist() for part in parts(run)]
        assert counts == [[420, 120, 60], [210, 60, 30], [70, 20, 10]]
    assert not np.array_equal(runs[0].test, runs[1].test)


def test_a_seed_gives_the_same_run_among_any_others():
    labels = np.arange(100) % 3
    (alone,) = Experiment.read(seeds=25).runs(labels)
    _, among = Experiment.read(seeds=[13, 25]).runs(labels)
    assert all(map(np.array_equal, parts(alone), parts(among)))
    assert alone.seed == among.seed


def test_each_repeat_tests_every_row_once():
    plan = Experiment.read(cv="3x4")
    runs = list(plan.runs(np.arange(160) % 2))
    assert len(runs) == len(plan) == len({run.seed for run in runs}) == 12
    for first in (0, 4, 8):
        tested = np.concatenate([run.test for run in runs[first : first + 4]])
        assert sorted(tested) == list(range(160))
    assert {len(run.calibration) for run in runs} == {30}


@given(
    st.lists(st.integers(0, 12), min_size=1, max_size=60),
    st.sampled_from([{"split": "60/30/10"}, {"split": "1/1/98"}, {"cv": 2}, {"cv": "2x5"}]),
)
def test_no_group_is_in_two_parts_and_no_part_is_empty(groups, options):
    groups = np.array(groups)
    try:
        runs = list(
            Experiment.read(**options).runs(np.arange(len(groups)) % 2, DuplicateGroups(groups))
        )
    except InputError as error:
        assert "need at least" in str(error)  # noqa: PT017
        return
    for run in runs:
        assert all(len(part) for part in parts(run))
        assert all(not {*groups[a]} & {*groups[b]} for a, b in combinations(parts(run), 2))
        assert all(len({*groups[part]}) == len(part) for part in parts(run)[1:])


@pytest.mark.parametrize("split", ["60/30/10", "0.6/0.3/0.1", " 60 / 30 / 10", (60, 30, 10)])
def test_ways_to_write_a_split(split):
    plan = Experiment.read(split=split)
    assert (plan.test_size, plan.calibration_size) == pytest.approx((0.1, 1 / 3))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"split": "70/30"}, "training, calibration and test"),
        ({"split": "60/30/20"}, "adding up to 100"),
        ({"split": "70/30/0"}, "above 0"),
        ({"split": "a/b/c"}, "60/30/10"),
        ({"split": "nan/30/10"}, "60/30/10"),
        ({"split": "60/30/10", "cv": 5}, "one of them"),
        ({"calibration_size": 0.2}, "goes with cv"),
        ({"cv": "ten"}, "10x10"),
        ({"cv": 1}, "from 2 up"),
        ({"cv": "0x5"}, "from 1 up"),
        ({"cv": "1000x1000"}, "at most"),
        ({"cv": "3x5", "seeds": [1, 2]}, "one seed for each"),
        ({"cv": 5, "calibration_size": 25}, "Did you mean 0.25"),
        ({"seeds": "1,1"}, "repeated seed"),
        ({"seeds": "1,x"}, "whole numbers"),
        ({"seeds": []}, "whole numbers"),
        ({"seeds": [-1]}, "from 0 up"),
    ],
)
def test_bad_plans_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        Experiment.read(**options)


def test_the_second_papers_levels():
    levels, main = read_levels("0.01:0.25:0.01", None, ())
    assert levels == tuple(percent / 100 for percent in range(1, 26))
    assert main == 0.1


@pytest.mark.parametrize("alphas", ["", "x", "0.1:0.2", "0.2:0.1:0.01", "0.1:0.2:1e-300", [95], []])
def test_bad_levels_are_refused(alphas):
    with pytest.raises(InputError, match="alpha"):
        read_levels(alphas, None, (0.1,))


def test_a_spread_passes_over_runs_without_the_class():
    spread = Spread.of([[1, np.nan, np.nan], [3, 5, np.nan]])
    assert [spread.at(index).shown(".1f") for index in range(3)] == ["2.0 (1.4)", "5.0", "-"]


def test_runs_that_share_rows_do_not_make_a_difference_out_of_nothing():
    """Each row has its own luck, with a mean of 0, and ten repeats would count it tenfold."""
    plan, random = Experiment.read(cv="10x10"), np.random.default_rng(0)
    tests = np.array([run.test for run in plan.runs(np.zeros(200, int))])
    differences = random.normal(size=(400, 200))[:, tests].mean(axis=2)
    alarms = sum(abs(one.mean()) > plan.margin(one) for one in differences)
    assert binomtest(alarms, 400, 0.05, alternative="greater").pvalue > 0.001


@pytest.mark.slow
def test_long_jobs_go_to_processes_that_share_the_threads(monkeypatch):
    monkeypatch.setenv("SURESET_THREADS", "2")
    monkeypatch.setattr(protocol, "_RUNS_WORTH_PROCESSES", 0)
    seen = each_run(lambda run: (run, os.getpid(), thread_count()), iter(range(5)), 5, 100)
    assert [run for run, *_ in seen] == list(range(5))
    assert seen[0][1:] == (os.getpid(), 2)
    assert all(pid != os.getpid() and threads == 1 for _, pid, threads in seen[1:])


def test_one_thread_starts_no_process(monkeypatch):
    monkeypatch.setenv("SURESET_THREADS", "1")
    monkeypatch.setattr(protocol, "_RUNS_WORTH_PROCESSES", 0)
    told = []
    seen = each_run(
        lambda _: os.getpid(), iter(range(3)), 3, 100, lambda *now: told.append(now[1:])
    )
    assert seen == [os.getpid()] * 3
    assert told == [(0, 3), (1, 3), (2, 3), (3, 3)]
