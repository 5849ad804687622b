"""Turning a monitor's state of format version 1 into today's.

Its rows, batches, counts, level and alarms all carry over. Version 1 kept only totals, so the
stream so far becomes one period. It kept no labels, so those that it took can't be corrected.
"""

from typing import Any

import numpy as np

from sureset.store.nodes import Saved

_ROWS_PER_ROUND = 16
_LABEL_NOT_KEPT = 2


def upgrade_state(state: Saved) -> None:
    old = state.fields
    totals, adapts = old["totals"].fields, old["settings"].fields["adapt"]
    rows, errors = totals["rows"], old["errors"].fields
    remembered = _remembered(old["remembered"].fields, rows, has_rule=len(errors["rounds"]) > 1)
    tallies = _tallies(totals, remembered, errors["rounds"][:-1].sum(), errors["hits"][:-1].sum())

    counts, raised_at, watches = [tallies[:, :1]], [np.zeros(1, np.int64)], {}
    for name, evidence, layer, per_round in (
        ("drift", old["drift"].fields, 0, _ROWS_PER_ROUND),
        ("error", errors, 1, 1),
        ("coverage", old["misses"].fields, 0, 1),
    ):
        if size := len(evidence["rounds"]):
            watches[name], own = size, np.zeros((2, size, 2))
            own[layer] = np.column_stack([evidence["rounds"] * per_round, evidence["hits"]])
            counts.append(own)
            raised_at.append(evidence["raised_at"])
    evidence = {
        "periods": _one_period(np.concatenate(counts, axis=1)),
        "stakes": np.array([1 - 4 / (4 + np.log2(1 + rows / 256))]),
        "raised_at": np.concatenate(raised_at),
        "watches": watches,
    }
    old["totals"].fields = {k: totals[k] for k in ("rows", "repeats", "labelled", "lost_labels")}
    kept = ("fingerprint", "settings", "totals", "batch_keys", "batch_rows")
    state.fields = {name: old[name] for name in kept} | {
        "remembered": remembered,
        "evidence": Saved("evidence", evidence),
        "history": _one_period(tallies),
        "adapted": np.array([[rows, totals["labelled"], old["level"]]], float) if adapts else None,
    }


def _one_period(counts: Any) -> Saved:
    return Saved("periods", {"starts": np.zeros(1, np.int64), "counts": counts[None]})


def _remembered(old: dict[str, Any], rows: int, *, has_rule: bool) -> dict[str, Any]:
    cell, stratum, accepted_as, _, missed = old["facts"].T
    count = len(cell)
    return {
        "id": old["ids"],
        "mark": np.full(count, np.nan),
        "group": np.zeros(count, np.uint32),
        "stratum": stratum,
        "missed": (missed > 0).astype(np.float32),
        "labelled": np.where(missed < 0, 0, _LABEL_NOT_KEPT).astype(np.uint8),
        "decided": accepted_as[:, None][:, : int(has_rule)],
        "outcome": np.zeros(count, np.int32),
        "cell": cell,
        "size": np.bitwise_count(old["sets"]).sum(axis=1, dtype=np.int32),
        "set": old["sets"],
        "turn": np.arange(rows - count, rows) + 1,
        "labels_before": old["labels_before"],
    }


def _tallies(totals: dict[str, int], rows: dict[str, Any], audited: int, wrong: int) -> Any:
    """By layer, tally, and trials or hits. Forgotten rows divide as the remembered ones do."""
    is_accepted, is_labelled = (rows["decided"] >= 0).any(axis=1), rows["labelled"] > 0
    is_missed, is_lone = rows["missed"] > 0, is_labelled & (rows["size"] == 1)

    def divided(total: float, like: Any, most: Any = np.inf, least: Any = (0, 0)) -> Any:
        accepted = round(total * np.count_nonzero(like & is_accepted) / max(like.sum(), 1))
        most = np.broadcast_to(most, 2)
        accepted = np.clip(accepted, max(total - most[0], least[1]), min(most[1], total - least[0]))
        return np.array([total - accepted, accepted])

    labelled = np.array([totals["labelled"] - audited, audited])
    lone = divided(totals["labelled_singletons"], is_lone, labelled)
    tallies = [
        (divided(totals["rows"], np.ones_like(is_lone), least=labelled), labelled),
        (np.array([len(is_lone), 0]), np.array([rows["size"].sum(), 0])),
        (labelled, divided(totals["missed"], is_missed, labelled)),
        (lone, divided(totals["wrong_singletons"], is_lone & is_missed, lone)),
        (np.array([0, audited]), np.array([0, wrong])),
    ]
    return np.array(tallies, np.float64).transpose(2, 0, 1)
