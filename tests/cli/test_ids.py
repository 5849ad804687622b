import numpy as np
import pandas as pd


def households(name, count, seed):
    """One in twenty has thirty noisy rows, and the others one clean row."""
    random = np.random.default_rng(seed)
    sizes = np.where(random.random(count) < 0.05, 30, 1)
    owners = np.repeat(np.arange(count), sizes)
    x = random.normal(size=len(owners))
    is_noisy = (sizes[owners] > 1) & (random.random(len(owners)) < 0.22)
    table = {"household": owners, "x": x, "y": np.where((x > 0) ^ is_noisy, "yes", "no")}
    pd.DataFrame(table).to_csv(name, index=False)


def test_different_rows_under_one_id_all_count_in_the_promise(run):
    for seed, name in enumerate(("old.csv", "fresh.csv", "new.csv")):
        households(name, 2000, seed)
    options = "--target y --id household --model forest --trees 20 --max-error 0.05"
    assert run(f"fit old.csv {options} -o first --json")["copies"] > 2000
    run("recalibrate first fresh.csv -o second")
    for model in ("first", "second"):
        run(f"predict {model} new.csv -o out.csv")
        decisions, truth = pd.read_csv("out.csv").decision, pd.read_csv("new.csv").y
        assert (decisions.notna() & (decisions != truth)).sum() <= 0.05 * decisions.count()
