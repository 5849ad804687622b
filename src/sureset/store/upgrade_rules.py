"""Turning the certified rules of format version 1 into today's. They accept the same rows."""

import numpy as np

from sureset.store.nodes import Saved


def _certificate(record: Saved) -> None:
    old = record.fields
    del old["error_bound"]
    old |= {
        "limit": old.pop("max_error"),
        "chance": old.pop("risk"),
        "counted": old.pop("accepted"),
    }
    old |= {"risk": "error", "stratum": None}


def _policy(record: Saved) -> None:
    """It had a certificate or None for each class, or one for all, and no cap on missed rows."""
    old = record.fields
    own, certificates = old["calibration"].fields, old["certificates"]
    names, is_pooled = own["class_names"], len(certificates) == 1
    for at, one in enumerate(certificates):
        if one:
            one.fields["answers"] = tuple(range(len(names))) if is_pooled else (at,)
    kept = tuple(filter(None, certificates))
    limits = {names[at]: one.fields["limit"] for one in kept for at in one.fields["answers"]}
    is_seen = np.isin(range(len(names)), own["labels"])
    rule = {"answers": len(names), "strata": len(own["stratum_names"]), "certificates": kept}
    rule["withheld"] = {
        at: "no certified rule for this class"
        for at, name in enumerate(names)
        if not (is_seen[at] and name in limits)
    }
    is_alike = len(limits) == len(names) and len(set(limits.values())) == 1
    terms = {
        "limits": {"max_error": limits[names[0]] if is_alike else limits, "max_missed": 1},
        "assurance": old["assurance"],
        "per_class": not is_pooled,
        "simultaneous": old["simultaneous"],
        "per_stratum": False,
    }
    record.fields = {
        "proposer": Saved("class_task", {"calibration": old["calibration"], "by_odds": False}),
        "rule": Saved("rule", rule),
        "terms": Saved("terms", terms),
        "eligible": old["eligible"],
    }


def _interval_policy(record: Saved) -> None:
    """It held a rule for two classes, on margins that were squeezed into float32 probabilities."""
    old, policy = record.fields, record.fields["rule"].fields
    rule, limits = policy["rule"].fields, policy["terms"].fields["limits"]
    if old["decisive"].fields["cutoff"] is None:  # the second class stood for "not within"
        rule |= {"answers": 1, "certificates": rule["certificates"][:1]}
        rule["certificates"][0].fields["answers"] = (0,)
        rule["withheld"].pop(1, None)
        limits["max_error"] = rule["certificates"][0].fields["limit"]
    rule["strata"] = len(old["calibration"].fields["stratum_names"])
    for one in rule["certificates"]:
        if (threshold := np.float32(one.fields["threshold"])) < 1:
            # A hair above the least number that rounds up to the threshold.
            least = (float(threshold) + float(np.nextafter(threshold, -threshold))) / 2 + 1e-15
            squeezed = (least - 0.75) / 0.249
            one.fields["threshold"] = old["unit"] * squeezed / max(1 - abs(squeezed), 1e-15)
    task = Saved("value_task", {name: old[name] for name in ("calibration", "decisive")})
    record.name, record.fields = "policy", policy | {"proposer": task}


RULE_STEPS = {"Certificate": _certificate, "Policy": _policy, "IntervalPolicy": _interval_policy}
