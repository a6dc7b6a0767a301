"""Run records: the JSON files in which a study stores its results."""

from collections.abc import Mapping
from math import isfinite
from pathlib import Path
from typing import Any

from hpe_core.errors import HpeError
from hpe_core.io.files import read_json, write_json
from hpe_core.studies.grid import Run

Record = dict[str, Any]


def round_floats(value: Any) -> Any:
    """Round to five significant digits and replace NaN by None, for small and valid JSON."""
    if isinstance(value, Mapping):
        return {key: round_floats(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [round_floats(item) for item in value]
    if isinstance(value, float):
        return float(f"{value:.5g}") if isfinite(value) else None
    return value


def get_record_path(run: Run, output_directory: Path) -> Path:
    """Return the path of a run's record, whether or not it exists."""
    return output_directory / run.study / f"{run.name}.json"


def find_differences(run: Run, record: Record) -> list[str]:
    """Return the recipe keys, test sets and diagnostics in which `record` does not match `run`."""
    try:
        return [
            *run.recipe.get_changed_keys(record["recipe"]),
            *(name for name in run.test if name not in record["scores"]),
            *(name for name in run.diagnostics if name not in record["diagnostics"]),
            # The diagnostics are of the first test set.
            *(["test"] if run.diagnostics and tuple(record["scores"])[:1] != run.test[:1] else []),
        ]
    except KeyError, TypeError, ValueError:
        return ["format"]


def load_run_record(run: Run, output_directory: Path) -> Record | None:
    """Return a run's record, or None if it has none.

    Raises:
        HpeError: If the file at its path is not a record of this run.
    """
    path = get_record_path(run, output_directory)
    if not path.exists():
        return None
    record = read_json(path)
    if differences := find_differences(run, record):
        raise HpeError(
            f"{path} differs from this run in {', '.join(differences)}; "
            "choose another --out, or delete the record to train it again"
        )
    return record


def save_record(run: Run, record: Record, output_directory: Path) -> None:
    """Store the result of an equivalent run as the record of `run`. The caller holds its lock.

    An existing file is never replaced, so records need no entry in the directory's manifest.
    """
    if load_run_record(run, output_directory) is None:
        fields = {
            "diagnostics": {name: record["diagnostics"][name] for name in run.diagnostics},
            "study": run.study,
            "arm": run.arm,
            "factors": run.factors,
            "seed": run.recipe.seed,
        }
        write_json(get_record_path(run, output_directory), record | fields)
