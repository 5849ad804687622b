"""`--every-class` gives a small class the full coverage, which the default does not."""

import sureset


def test_every_class_gives_the_full_promise_to_a_small_class(run, loans):
    loans("loans.csv", 1_200)
    fit = "fit loans.csv --target outcome --id id --model forest --trees 10 --alpha 0.01"
    assert "too few calibration rows to be promised 99%" in " ".join(
        run(f"{fit} -o usual").output.split()
    )
    assert "too few calibration rows to" not in " ".join(
        run(f"{fit} --every-class -o strict").output.split()
    )
    assert sureset.load("strict").calibration_.by_class is True
    assert "contradicts" in run(f"{fit} --every-class --clustered -o other", code=2).output
