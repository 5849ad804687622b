"""The monitor's false alarms, its delays, and coverage under an adaptive level.

`python -m benchmarks.monitoring speed` times it instead.
"""

import sys
import time
import warnings
from dataclasses import replace

import numpy as np

from benchmarks.streams import forest_rows, large_sets, simulated
from benchmarks.tables import print_table
from sureset import certify
from sureset._base.errors import SuresetWarning
from sureset.conformal.calibrate import calibrate
from sureset.conformal.shift.class_mix import BatchCounts
from sureset.evaluation.singletons import singleton_error
from sureset.monitoring.monitor import Monitor

EVEN = (0.5, 0.5)
CLEAN = {
    "two classes": {"mix": EVEN},
    "heavy ties": {"mix": EVEN, "votes": 4},
    "five classes, one at 3%": {"mix": (0.5, 0.2, 0.17, 0.1, 0.03), "skill": 2.5},
}
CHANGES = {
    "separation falls from 2 to 1.5": {"mix": EVEN, "skill": 1.5},
    "separation falls from 2 to 1": {"mix": EVEN, "skill": 1.0},
    "mix moves from 50% to 60%": {"mix": (0.6, 0.4)},
    "mix moves from 50% to 75%": {"mix": (0.75, 0.25)},
}


def alarms_falsely(rng, source, *, with_policy, false_alarm=0.01, rows=500):
    """Whether a clean, labelled stream 100 times as long as calibration raises a false alarm.

    A certificate fails for 1 - assurance of calibration sets, and then an alarm is right.
    """
    classes = range(len(source["mix"]))
    cal = calibrate(*simulated(rng, rows, **source), classes=classes, by_class="auto")
    watched = certify(cal, 0.1) if with_policy else cal
    monitor = Monitor(watched, false_alarm=false_alarm, window=100)
    for _ in range(20):
        monitor.update(*simulated(rng, 5 * rows, **source))
    for alarm in monitor.alarms:
        if alarm.kind != "error":
            return True
        proba, y = simulated(rng, 1_000_000, **source)
        decided = watched.decide(proba, partial=True)
        shared = [name for name, own in watched.by_predicted.items() if np.isnan(own.max_error)]
        labels = shared if alarm.label is None else [alarm.label]
        rows_of = decided.accepted & np.isin(decided.top, labels)
        if np.mean(y[rows_of] != decided.top[rows_of]) <= 0.1:
            return True
    return False


def delay(monitor, feed, most, batch=100):
    """Rows from now to the first alarm: infinite if there is none within `most`."""
    start = monitor.state.totals.rows
    for _ in range(most // batch):
        feed(batch)
        if monitor.alarms:
            return monitor.alarms[0].row - start
    return np.inf


def error_delay(rng, audit, clean_rows, most=2_000_000):
    """Accepted rows are wrong 4.5% of the time, under a certified 5%, and then 9%."""
    cal = calibrate(*simulated(rng, 2000, EVEN, skill=2.5))
    monitor = Monitor(certify(cal, 0.05), alpha=0.5, window=100)  # so that coverage holds

    def feed(rows, error=0.09):
        proba, _ = simulated(rng, rows, EVEN, skill=2.5)
        y = proba.argmax(axis=1) ^ (rng.random(rows) < error)
        monitor.update(proba, np.where(rng.random(rows) < audit, y, np.nan))

    feed(clean_rows, 0.045)
    return delay(monitor, feed, most, 100 if audit == 1 else 1000)


def drift_delay(rng, change, clean_rows, most=100_000):
    monitor = Monitor(calibrate(*simulated(rng, 2000, EVEN)), window=100)
    monitor.update(simulated(rng, clean_rows, EVEN)[0])
    return delay(monitor, lambda rows: monitor.update(simulated(rng, rows, **change)[0]), most)


def covered_under_drift(rng, *, adapt, late_by, rows=40_000):
    """Which sets hold the label, as the classes' separation drops from 2 to 1 after a quarter."""
    monitor = Monitor(calibrate(*simulated(rng, 2000, EVEN)), adapt=adapt)
    parts = simulated(rng, rows // 4, EVEN), simulated(rng, rows - rows // 4, EVEN, skill=1.0)
    proba, y = map(np.concatenate, zip(*parts, strict=True))
    if not late_by:
        return monitor.update(proba, y).mask[np.arange(rows), y]
    masks = []
    for ids in np.arange(rows).reshape(-1, 100):
        masks.append(monitor.update(proba[ids], row_ids=ids).mask)
        if ids[0] >= late_by:
            monitor.label(ids - late_by, y[ids - late_by])
    return np.concatenate(masks)[np.arange(rows), y]


def held_out_alarms(name):
    """Alarms on a real set's held-out rows, under split and under out-of-bag calibration."""
    proba, y, out_of_bag, train_y = forest_rows(name)
    options, half = {"classes": range(proba.shape[1]), "by_class": "auto"}, len(y) // 2
    split = Monitor(calibrate(proba[:half], y[:half], **options))
    split.update(proba[half:], y[half:])
    bagged = Monitor(replace(calibrate(out_of_bag, train_y, **options), method="oob"))
    bagged.update(proba, y)
    return bool(split.alarms), bool(bagged.alarms)


def delay_cells(delays):
    median, late = np.quantile(delays, [0.5, 0.9], method="higher")
    return f"{np.isfinite(delays).sum()} of {len(delays)}", f"{median:,.0f}", f"{late:,.0f}"


def speed():
    rng, rows = np.random.default_rng(0), []
    for classes, size in ((2, 1_000_000), (10, 1_000_000), (1000, 20_000)):
        source = {"mix": np.full(classes, 1 / classes), "skill": 4.0}
        cal = calibrate(*simulated(rng, max(2000, 20 * classes), **source), classes=range(classes))
        proba, y = simulated(rng, size, **source)
        sets, ids = cal.predict(proba), np.arange(size)
        jobs = {
            "update": lambda: Monitor(cal).update(proba, y, row_ids=ids),  # noqa: B023
            "count": lambda: BatchCounts.of(sets, cal),  # noqa: B023
            "adjust": lambda: singleton_error(cal, batch=sets),  # noqa: B023
        }
        seconds = []
        for job in jobs.values():
            job()
            start = time.process_time()
            job()
            seconds.append(f"{time.process_time() - start:.3f}")
        rows.append([classes, f"{size:,}", *seconds])
    print_table(["classes", "rows", *(f"{name} (CPU s)" for name in jobs)], rows)


def main():
    warnings.simplefilter("ignore", SuresetWarning)
    rng, streams, rows = np.random.default_rng(2), 300, []
    for name, source in CLEAN.items():
        counts = [
            sum(alarms_falsely(rng, source, with_policy=with_policy) for _ in range(streams))
            for with_policy in (False, True)
        ]
        rows.append([name, *(f"{count} of {streams}" for count in counts)])
    print_table(["clean stream", "false alarms, calibration", "false alarms, policy"], rows)
    split, bagged = np.sum([held_out_alarms(name) for name in large_sets()], axis=0)
    print_table(["real sets", "alarms, split", "out of bag"], [[len(large_sets()), split, bagged]])

    header, rows = ["clean rows first", "caught", "median delay", "90% within"], []
    for audit in (1.0, 0.02):
        for clean in (0, 200_000):
            delays = [error_delay(rng, audit, clean) for _ in range(40)]
            rows.append(
                [f"error doubles, {audit:.0%} labelled", f"{clean:,}", *delay_cells(delays)]
            )
    for name, change in CHANGES.items():
        for clean in (0, 200_000):
            delays = [drift_delay(rng, change, clean) for _ in range(40)]
            rows.append([name, f"{clean:,}", *delay_cells(delays)])
    print_table(["change", *header], rows)

    rows = []
    for adapt, late_by in ((False, 0), (True, 0), (True, 200), (True, 2000)):
        runs = np.array([covered_under_drift(rng, adapt=adapt, late_by=late_by) for _ in range(10)])
        spans = (runs, runs[:, 10_000:15_000], runs[:, -10_000:])
        rows.append([adapt, f"{late_by:,}", *(f"{span.mean():.1%}" for span in spans)])
    print_table(
        ["adapt", "labels late by", "all rows", "5,000 after the drop", "last 10,000"], rows
    )


if __name__ == "__main__":
    speed() if sys.argv[1:] == ["speed"] else main()
