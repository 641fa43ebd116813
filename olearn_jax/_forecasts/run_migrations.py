"""How a combination that an earlier release saved becomes one of today's format.

Its learners' states are migrated later, by `_engine/state_migrations.py`.
"""

from typing import Any

import numpy as np
import pandas as pd

from olearn_jax._forecasts.labels import keys_of
from olearn_jax._forecasts.rows import NONE, Rows

Archive = tuple[dict[str, Any], dict[str, np.ndarray]]
# Version 1 had no seed, and did not look inside a Pool for a learner that needs rescaled losses.
_SETTINGS_OF_VERSION_1 = {"seed": 0, "rescales_pools": False}
_SETTINGS_OF_VERSION_2 = {"layout": "wide", "timing": None, "bias": False, "classes": None}


def migrated(header: dict[str, Any], arrays: dict[str, np.ndarray]) -> Archive:
    if header["version"] < 3:
        header, arrays = _as_version_3(header, arrays)
    count, held = len(header["series"]), arrays["kept/held"]
    kept = arrays["rows/series"][arrays["rows/levels"].any(1)]
    gone = header["clock"].get("rounds", 0) - np.bincount(kept, minlength=count)
    gone = np.maximum(gone, arrays.get("totals/rows", 0)).astype(int)
    arrays["forgotten"] = (gone - np.bincount(arrays["past/series"], minlength=count)).clip(0)
    # Until version 3, the horizons of a series shared their intervals.
    header["settings"]["shares_intervals"] = True
    arrays |= {"trackers": np.arange(count)[:, None], "kept/horizons": np.zeros_like(held)}
    arrays["kept/held_interval"] = np.where("coverage/state.rows" in arrays, held, NONE)
    return {"default learner": _default_until_version_3()} | header, arrays


def _default_until_version_3() -> object:
    """As `describe` gives it, under the square loss."""

    def around(kind: str, learner: object) -> object:
        return {"type": kind, "learner": learner, "loss": {"type": "Square"}}

    rule = {"type": "MLPoly", "scale_free": True}
    members = [
        around(kind, {"type": "Specialists", "learner": rule | {"discount": discount}})
        for kind in ("GradientTrick", "Convex")
        for discount in (1.0, 0.99, 0.95, 0.8)
    ]
    return {"type": "Pool", "learners": members, "chooser": around("GradientTrick", rule)}


def _as_version_3(header: dict[str, Any], arrays: dict[str, np.ndarray]) -> Archive:
    """Versions 1 and 2 hold n waiting rows of all B series, n + 1 states of each, and no scores."""
    settings = header["settings"] | _SETTINGS_OF_VERSION_2
    settings |= _SETTINGS_OF_VERSION_1 if header["version"] == 1 else {}
    settings["loss"] = {"by series": settings["loss"]}
    labels, rounds = arrays.pop("labels"), header["rounds"]
    numbers, advice, levels, outcomes = (
        arrays.pop(f"waiting.{name}") for name in ("rounds", "advice", "awake", "outcomes")
    )
    waiting, count = outcomes.shape
    if header["label_kind"].startswith("text"):  # Times with several offsets were taken as text.
        header["label_kind"], labels = keys_of(pd.Index(labels))

    def flat(values: np.ndarray, blank: float) -> np.ndarray:
        """With a blank row, which tells each series' last label."""
        return np.concatenate([*values, np.full(values.shape[1:], blank)])

    issued = np.append(numbers, rounds - 1).repeat(count)
    rows = Rows(
        np.tile(np.arange(count), waiting + 1),
        labels[1:].repeat(count),
        issued,
        issued + settings["delay"] + 1,
        flat(advice, np.nan),
        flat(levels, 0),
        flat(outcomes, np.nan),
    )
    is_open, blank = rows.anyone_awake(), np.full(len(issued), np.nan)
    held = np.where(is_open, count + np.arange(len(issued)), NONE)
    clock = {"rounds": rounds, "label_kind": header["label_kind"], "scores_from": rounds}
    kept = {"labels": np.char.encode(rows.time.astype(str)), "predictions": blank}
    kept |= {"weights": 0 * rows.levels, "is_open": is_open, "held": held}
    states = {name: np.concatenate([x[-1], *x[:-1]]) for name, x in arrays.items()}
    past = {"series": rows.series[:0], "time": rows.time[:0], "values": blank[:0]}
    parts = {"rows": rows._asdict(), "kept": kept, "states": states, "past": past}
    arrays = {f"{part}/{name}": x for part, found in parts.items() for name, x in found.items()}
    arrays["was_late"] = np.ones(count, bool)
    return header | {"settings": settings, "clock": clock}, arrays
