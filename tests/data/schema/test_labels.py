import numpy as np
import pandas as pd
import pytest

import sureset
from tests.simulation import classified

PROBA, COLUMNS = classified(np.random.default_rng(0), 300, 2)


def test_labels_and_strata_may_be_pandas_ranges():
    ages = pd.cut(pd.Series(np.arange(300) % 60), [-1, 29, 59])
    calibration = sureset.calibrate(PROBA, pd.cut(COLUMNS, [-1, 0, 1]), strata=ages)
    assert calibration.class_names == ("(-1, 0]", "(0, 1]")
    assert calibration.stratum_names == ("(-1, 29]", "(29, 59]")
    as_text = sureset.calibrate(PROBA, COLUMNS, strata=ages.astype(str))
    expected = as_text.p_values(PROBA, strata=ages.astype(str))
    assert np.array_equal(calibration.p_values(PROBA, strata=ages), expected)


def test_a_label_with_a_final_stop_is_matched_with_a_notice():
    classes = np.array(["<=50K", ">50K"])
    with pytest.warns(sureset.SuresetWarning, match="'<=50K.' is taken for '<=50K'"):
        dotted = sureset.calibrate(PROBA, np.char.add(classes[COLUMNS], "."), classes=classes)
    assert np.array_equal(dotted.labels, COLUMNS)
