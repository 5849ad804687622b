"""What fit announces on dated rows cut at several dates, and what happens after each cut.

`python -m benchmarks.dated bank` (or `bike`) runs the commands as a user would. A promise counts
as refutable if a model that ignores the dates, fitted before the previous cut, is below promise on
the rows between that cut and this one.
"""

import json
import os
import sys
import tempfile
from contextlib import chdir
from itertools import pairwise
from pathlib import Path

import pandas as pd
from typer.testing import CliRunner

from benchmarks import datasets
from benchmarks.tables import print_table
from sureset.cli import app

STUDIES = {
    "bank": (
        "--target class --id id --max-error 0.02",
        "2008-05-20 2008-06-01 2008-07-01 2008-08-01 2008-11-01 2009-02-01 2009-05-01 2009-08-01",
    ),
    "bike": (
        "--target target --task regression",
        "2011-04-01 2011-07-01 2011-10-01 2012-01-01 2012-04-01 2012-07-01 2012-10-01 2013-01-01",
    ),
}
BELOW, STOPPED = "below promise", 3


def run(line):
    """A command's facts, or None if the guard stopped it."""
    result = CliRunner().invoke(app, [*line.split(), "--json"], catch_exceptions=False)
    assert result.exit_code in (0, STOPPED), result.output
    return json.loads(result.stdout) if result.stdout else None


def broken(evaluation):
    """Which kinds of promise the labels refute."""
    verdicts = {"coverage": evaluation, "rule": evaluation.get("decisions") or {}}
    return {kind for kind, found in verdicts.items() if found.get("verdict") == BELOW}


def announced():
    """Which kinds of promise the model makes for the later rows, if the guard is overruled."""
    facts = run("predict model later.csv --allow-drift -o answers.csv")
    made = {
        "coverage": not facts.get("uncovered_rows"),
        "rule": (facts.get("decisions") or {}).get("accepted"),
    }
    return {kind for kind, is_made in made.items() if is_made}


def rows_until_caught(later):
    """Week by week: the rows until predict refuses, and until the monitor alarms."""
    caught, seen = {}, 0
    for state in ("unlabelled", "labelled"):
        Path(state).unlink(missing_ok=True)
    for _, week in later.groupby(pd.to_datetime(later["date"]).dt.to_period("W")):
        seen += len(week)
        week.to_csv("labelled.csv", index=False)
        week.iloc[:, :-1].to_csv("unlabelled.csv", index=False)
        if "predict" not in caught:
            facts = run("predict model unlabelled.csv -o answers.csv")
            if facts is None or not facts.get("standing", {}).get("applies", True):
                caught["predict"] = seen
        for state in {"unlabelled", "labelled"} - caught.keys():
            alarms = run(f"monitor model {state}.csv --state {state} --allow-drift")["alarms"]
            if any((alarm["kind"] == "drift") == (state == "unlabelled") for alarm in alarms):
                caught[state] = seen
    return [
        f"{caught[by]:,}" if by in caught else "not" for by in ("predict", "unlabelled", "labelled")
    ]


def study(name):
    (options, cuts), lines, refutable = STUDIES[name], [], None
    table = pd.read_csv(datasets.path(name))
    for cut, end in pairwise(cuts.split()):
        later = table[(table["date"] >= cut) & (table["date"] < end)]
        table[table["date"] < cut].to_csv("earlier.csv", index=False)
        later.to_csv("later.csv", index=False)
        for mode in ("", "--time date") if refutable is not None else ():
            run(f"fit earlier.csv {options} {mode} -o model")
            promised, found = announced(), run("evaluate model later.csv")
            failed, error = promised & broken(found), (found.get("decisions") or {}).get("error")
            kinds = (" and ".join(sorted(own)) or "-" for own in (refutable, promised, failed))
            rates = [
                f"{found['coverage']['value']:.1%}",
                f"{error['value']:.1%} of {error['rows']:,}" if "rule" in promised else "-",
            ]
            delays = rows_until_caught(later) if failed else ["-"] * 3
            lines.append([cut, mode or "default", *kinds, f"{len(later):,}", *rates, *delays])
            print(lines[-1], file=sys.stderr)
        run(f"fit earlier.csv {options} --ignore date -o model")
        refutable = broken(run("evaluate model later.csv"))
    header = ["cut", "fit", "refutable", "announced", "then broken", "rows", "coverage", "wrong"]
    print_table([*header, "caught by predict", "by drift alarm", "by labels"], lines)


if __name__ == "__main__":
    os.environ["SURESET_DATA"] = str(datasets.folder().resolve())
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        for name in sys.argv[1:] or STUDIES:
            study(name)
