import numpy as np
import pytest
from matplotlib.figure import Figure

import sureset
from benchmarks.streams import simulated
from sureset import plot


def test_the_figure_draws_the_history_with_its_promise_and_alarm():
    rng = np.random.default_rng(0)
    monitor = sureset.Monitor(sureset.certify(sureset.calibrate(*simulated(rng, 2000, (0.5, 0.5)))))
    assert plot.history(monitor, ax=Figure().subplots()).texts[0].get_text() == "No labels yet"
    for skill in (2, 0.5):
        monitor.update(*simulated(rng, 1000, (0.5, 0.5), skill=skill))
    status = monitor.status()
    for quantity, promised in (("coverage", 0.9), ("error", 0.05)):
        observed, guide, alarm = plot.history(status, quantity, ax=Figure().subplots()).lines
        np.testing.assert_array_equal(observed.get_ydata(), getattr(status.history, quantity))
        assert (guide.get_ydata()[0], alarm.get_xdata()[0]) == (promised, 2000)
    with pytest.raises(sureset.InputError, match="Did you mean 'size'"):
        plot.history(status, "sizes")
