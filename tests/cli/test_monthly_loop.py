"""The three months of docs/guides/monthly.md, with the reviewers played between the commands."""

import re
from pathlib import Path

import numpy as np
import pandas as pd

PAGE = Path(__file__).parents[2] / "docs/guides/monthly.md"


def claims(seed, start, days, rows, *, stricter=False):
    random = np.random.default_rng(seed)
    amount, papers = random.lognormal(6, 0.7, rows).round(2), random.normal(size=rows).round(2)
    merit = 4 * papers - 2 * (np.log(amount) - 6) + 2 - 2.5 * stricter
    columns = {
        "id": seed * 100_000 + np.arange(rows),
        "date": pd.Timestamp(start) + pd.to_timedelta(random.integers(days, size=rows), "D"),
        "amount": amount,
        "papers": papers,
        "outcome": np.where(random.logistic(size=rows) < merit, "pay", "refuse"),
    }
    return pd.DataFrame(columns)


def test_three_months_with_a_drift_and_a_recalibration(run):
    claims(1, "2024-01-01", 366, 4000).to_csv("claims.csv", index=False)
    months = {
        name: claims(seed, f"2025-0{seed - 1}-01", 28, 12_000, stricter=seed > 2)
        for seed, name in enumerate(("january", "february", "march"), 2)
    }
    for name, table in months.items():
        table.drop(columns="outcome").to_csv(f"{name}.csv", index=False)

    wrong, automated, said = {}, {}, {}
    for line, comment in re.findall(r"^sureset ([^#\n]*)(.*)", PAGE.read_text(), re.M):
        said[" ".join(line.split()[:3])] = run(line, "--json", code=3 if "3" in comment else 0)
        if line.startswith("predict"):
            name = line.split()[2].removesuffix(".csv")
            decided, table = pd.read_csv(f"{name}-decisions.csv"), months[name]
            is_accepted = decided["decision"].notna()
            table[~is_accepted][["id", "outcome"]].to_csv(f"{name}-outcomes.csv", index=False)
            automated[name] = is_accepted.mean()
            wrong[name] = (decided["decision"] != table["outcome"])[is_accepted].mean()

    assert max(wrong["january"], wrong["march"]) <= 0.05 < 0.1 < wrong["february"]
    assert 0.1 < automated["march"] < automated["january"]
    january = said["monitor claims.sureset january-outcomes.csv"]
    evaluated = said["evaluate claims.sureset january.csv"]
    assert january["coverage"] == evaluated["coverage"]
    assert january["error"] == evaluated["decisions"]["error"]
    february = said["monitor claims.sureset february-outcomes.csv"]
    assert (
        february["latest"]["error"]["low"] < wrong["february"] < february["latest"]["error"]["high"]
    )
    # The two decisions share one promise, so its alarm names neither.
    assert ("error", None) in [(alarm["kind"], alarm["label"]) for alarm in february["alarms"]]
    assert "Wrong decisions" in Path("february.html").read_text()
