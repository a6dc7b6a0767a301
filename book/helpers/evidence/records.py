"""Loading of the studies' run records, and of metric values from them."""

from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase
from functools import cache
from typing import Any

import numpy as np
import pandas as pd

from hpe_core.rotations import ANGLE_NAMES
from hpe_core.studies.grid import SHIPPED, load_grids
from hpe_core.studies.records import get_record_path

from ..provenance import read_record_file
from ..resources import RESULTS, load_record
from ..style import MODEL_TITLES

Arms = str | Sequence[str]
Metric = str | Callable[[dict], float]
ERROR_KEYS = [*ANGLE_NAMES, "mae"]
# The grids on the papers' claims that have records. Of the last three, only some arms do.
RECORDED_GRIDS = (
    *(*SHIPPED, "hubercaps-pilot", "hubercaps-long", "thesl-attention"),
    *("hubercaps-losses-long", "hubercaps-controls-long", "hubercaps-comparison"),
)


@cache
def load_records(study: str) -> dict[str, dict[int, dict]]:
    """Return the run records of `study` by arm and then by seed.

    Raises:
        FileNotFoundError: `RESULTS / study` contains no record.
    """
    records_by_arm: dict[str, dict[int, dict]] = {}
    for path in sorted((RESULTS / study).glob("*-seed*.json")):
        run = read_record_file(path, study)
        records_by_arm.setdefault(run["arm"], {})[run["seed"]] = run
    if not records_by_arm:
        raise FileNotFoundError(f"the study {study!r} has no records; run `hpe study {study}`")
    return records_by_arm


def load_arm_records(arm: str) -> dict[int, dict]:
    """Return the run records of `arm`, named as "study/arm", by seed."""
    study, name = arm.split("/")
    return load_records(study)[name]


def load_shipped_records() -> dict[str, dict]:
    """Return the run records of the papers' shipped models, with diagnostics, by model name."""
    return {
        name: load_record(f"shipped/{name}") | {"diagnostics": load_record(f"inspected/{name}")}
        for name in MODEL_TITLES
        if (RESULTS / "inspected" / f"{name}.json").exists()
    }


def get_scores(run: dict) -> dict[str, Any]:
    """Return the scores of `run` on its first test set, or on its validation set if it has none."""
    return next(iter(run["scores"].values()), run["validation"])


def get_seed_values(arm: str, metric: Metric = "mae") -> dict[int, float]:
    """Return the value of `metric` for each seed of `arm`."""
    get_value = metric if callable(metric) else lambda run: get_scores(run)[metric]
    return {seed: get_value(run) for seed, run in load_arm_records(arm).items()}


def compute_mean(arm: str, metric: Metric = "mae") -> float:
    """Return the mean of `metric` over the seeds of `arm`."""
    return float(np.mean(list(get_seed_values(arm, metric).values())))


def get_training_curves(arm: str, key: str = "mae") -> pd.DataFrame:
    """Return `key`, a validation error, "loss" or "weight", by training samples (rows) and seed."""
    return pd.DataFrame(
        get_seed_values(
            arm, lambda run: {point["samples"]: point.get(key) for point in run["curves"]}
        )
    )


def as_list(arms: Arms) -> list[str]:
    """Return one pattern, or several, as a list."""
    return [arms] if isinstance(arms, str) else list(arms)


def is_recorded(grid: str, scale: str, patterns: Sequence[str]) -> bool:
    """Return whether all arms of `grid` that match `patterns` have a record for every seed.

    A verdict from part of a study would be unbalanced, and could be stopped when it looks best.
    """
    runs = load_grids([grid], only=patterns, scale=scale)
    return all(get_record_path(run, RESULTS).exists() for run in runs)


def match_arms(arms: Arms) -> list[str]:
    """Return the names of the arms that match `arms`. Raise KeyError if a pattern matches none."""
    names = []
    for pattern in as_list(arms):
        study, name = pattern.split("/")
        matches = [f"{study}/{arm}" for arm in load_records(study) if fnmatchcase(arm, name)]
        if not matches:
            raise KeyError(f"{pattern!r} matches none of {', '.join(load_records(study))}")
        names += matches
    return names
