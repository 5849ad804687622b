"""Timing rivals side by side."""

import time

import numpy as np


def race(seconds=1.5, **rivals):
    """Each rival's median time. They take turns, so that noise falls on all alike."""
    rivals = {name: work for name, work in rivals.items() if work is not None}
    times = {name: [] for name in rivals}
    for work in rivals.values():
        work()  # compiles, and fills caches
    for _ in range(3):
        for name, work in rivals.items():
            stop = time.perf_counter() + seconds / 3 / len(rivals)
            while (start := time.perf_counter()) < stop or not times[name]:
                work()
                times[name].append(time.perf_counter() - start)
    return {name: float(np.median(own)) for name, own in times.items()}


def duration(seconds):
    if seconds is None:
        return "-"
    unit, scale = ("s", 1) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-3 else ("µs", 1e6)
    return f"{seconds * scale:.3g} {unit}"


def times(ratio):
    return f"{ratio:,.0f}x" if ratio >= 10 else f"{ratio:.1f}x"
