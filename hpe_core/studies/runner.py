"""Trains the runs that have no record yet, sequentially or in worker processes."""

import logging
import os
import shutil
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor, as_completed
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from multiprocessing import get_context, parent_process
from pathlib import Path

import torch
from tqdm import tqdm

from hpe_core.errors import HpeError
from hpe_core.io.files import read_json
from hpe_core.io.output_directory import lock_path
from hpe_core.studies.diagnostics import DiagnosticsCallback, load_dataset_cached
from hpe_core.studies.fingerprints import (
    UNKNOWN,
    check_same_inputs,
    fingerprint_dataset,
    fingerprint_inputs,
    get_recorded_fingerprints,
)
from hpe_core.studies.grid import Run
from hpe_core.studies.records import (
    find_differences,
    get_record_path,
    load_run_record,
    round_floats,
    save_record,
)
from hpe_core.training.trainer import train
from hpe_core.utils.user_modules import get_user_modules, import_user_modules

log = logging.getLogger(__name__)

# A shorter run is cheaper to repeat after a kill than to checkpoint.
MIN_RESUMABLE_SAMPLES = 500_000


def find_pending_runs(runs: Sequence[Run], output_directory: Path) -> list[list[Run]]:
    """Return the runs without a record, in order, as lists of equivalent runs."""
    runs_by_key = defaultdict(list)
    for run in runs:
        if load_run_record(run, output_directory) is None:
            runs_by_key[run.key].append(run)
    return list(runs_by_key.values())


def _check_records_are_current(
    runs: Sequence[Run], output_directory: Path, data: Path | None
) -> None:
    """Raise if a study has a record of other data or code than its runs would use now."""
    for study in dict.fromkeys(run.study for run in runs):
        records = [
            (run, load_run_record(run, output_directory)) for run in runs if run.study == study
        ]
        is_complete = all(record for _, record in records)
        sources = []
        for run, record in records:
            sources.append(("the current files", fingerprint_inputs(run, data)))
            fingerprints = get_recorded_fingerprints(record) if record else {}
            if is_complete:  # Nothing will be added to a record that cannot be verified.
                fingerprints = {key: each for key, each in fingerprints.items() if each != UNKNOWN}
            sources.append((str(get_record_path(run, output_directory)), fingerprints))
        check_same_inputs(sources)


def _reuse_records(runs: Sequence[Run], output_directory: Path, data: Path | None) -> None:
    """Copy the records that other studies in `output_directory` hold for equivalent runs."""
    pending_runs = defaultdict(list)
    for run in runs:
        if not get_record_path(run, output_directory).exists():
            pending_runs[run.recipe.seed, run.recipe.model["name"]].append(run)
    for path in output_directory.glob("*/*-seed*.json") if pending_runs else ():
        with suppress(HpeError, KeyError, TypeError):  # Not a record, or one of other inputs
            record = read_json(path)
            for run in pending_runs.get((record["seed"], record["recipe"]["model"]["name"]), ()):
                # A copy must not bring the scores of further test sets into its study.
                if not find_differences(run, record) and tuple(record["scores"]) == run.test:
                    recorded = get_recorded_fingerprints(record)
                    check_same_inputs([("", recorded), ("", fingerprint_inputs(run, data))])
                    with lock_path(get_record_path(run, output_directory)):
                        save_record(run, record, output_directory)


def _train_and_record(
    output_directory: Path,
    data: Path | None,
    device: str | None,
    progress: bool,
    equivalent_runs: Sequence[Run],
) -> None:
    """Train one recipe, write a record for each of `equivalent_runs`, and keep no weights."""
    diagnostics = {name for run in equivalent_runs for name in run.diagnostics}
    run = replace(equivalent_runs[0], diagnostics=tuple(diagnostics))
    recipe = run.recipe
    run_directory = output_directory / ".unfinished" / run.key
    is_resumable = recipe.epochs or recipe.samples >= MIN_RESUMABLE_SAMPLES
    with ExitStack() as locks:
        for each in equivalent_runs:
            locks.enter_context(lock_path(get_record_path(each, output_directory)))
        if not find_pending_runs(equivalent_runs, output_directory):
            return  # Another process has finished them since this one started.
        inputs = fingerprint_inputs(run, data)
        callback = DiagnosticsCallback(recipe, run.test, run.diagnostics, data)
        result = train(
            recipe,
            run_directory if is_resumable else None,
            data=data,
            device=device,
            progress=progress,
            on_validation=callback.on_validation,
            load=load_dataset_cached,
            log_directory=output_directory / "logs" / run.study / run.name,
        )
        record = round_floats(callback.complete_record(result.model, result.record))
        record |= {"recipe": recipe.to_dict(), "inputs": inputs}
        for each in equivalent_runs:
            save_record(each, record, output_directory)
        shutil.rmtree(run_directory, ignore_errors=True)
    with suppress(OSError):  # Another run is using it, or it does not exist.
        run_directory.parent.rmdir()


def _try_task(task: Callable[[Sequence[Run]], None], equivalent_runs: Sequence[Run]) -> str:
    """Call `task`, and return its error message, or "" if it succeeds."""
    try:
        task(equivalent_runs)
    except HpeError as error:
        return str(error)
    except Exception as error:
        log.exception("%s/%s failed", equivalent_runs[0].study, equivalent_runs[0].name)
        return repr(error)
    return ""


def _initialize_worker(thread_count: int, user_modules: Sequence[str]) -> None:
    """Set up a worker process, and make it exit with its parent so that it frees the GPU."""

    def exit_with_parent() -> None:
        parent_process().join()  # type: ignore[union-attr]
        os._exit(1)

    torch.set_num_threads(thread_count)
    threading.Thread(target=exit_with_parent, daemon=True).start()
    import_user_modules(user_modules)


def _map_in_workers(
    attempt: Callable[[list[Run]], str], pending_runs: Sequence[list[Run]], jobs: int
) -> Iterator[tuple[list[Run], str]]:
    """Call `attempt` in `jobs` processes, and yield each argument and result on completion.

    Each worker is a pool of its own, because one killed process breaks a whole pool.
    """
    pools: dict[int, ProcessPoolExecutor] = {}
    worker_arguments = (max(1, torch.get_num_threads() // jobs), get_user_modules())

    def dispatch(equivalent_runs: list[Run]) -> tuple[list[Run], str]:
        thread_id = threading.get_ident()
        if thread_id not in pools:
            pools[thread_id] = ProcessPoolExecutor(
                1, get_context("spawn"), _initialize_worker, worker_arguments
            )
        try:
            error = pools[thread_id].submit(attempt, equivalent_runs).result()
        except RuntimeError:
            error = "the worker process died; if memory ran out, lower --jobs"
        if error:  # After a CUDA error, a process cannot use the GPU again.
            pools.pop(thread_id).shutdown()
        return equivalent_runs, error

    dispatcher = ThreadPoolExecutor(jobs)
    try:
        for future in as_completed([dispatcher.submit(dispatch, each) for each in pending_runs]):
            yield future.result()
    finally:
        dispatcher.shutdown(cancel_futures=True)
        for pool in pools.values():
            pool.shutdown()


def run_study(
    runs: Sequence[Run],
    output_directory: Path,
    *,
    data: Path | None = None,
    device: str | None = None,
    jobs: int = 1,
) -> list[Run]:
    """Train the `runs` that have no record, in order, and return those that failed.

    Raises:
        HpeError: Before any training, if an existing record is of another recipe or other inputs.
    """
    if jobs < 1:
        raise HpeError(f"--jobs must be at least 1, got {jobs}")
    load_dataset_cached.cache_clear()  # The files may have changed since an earlier call.
    fingerprint_dataset.cache_clear()
    _check_records_are_current(runs, output_directory, data)
    _reuse_records(runs, output_directory, data)
    pending_runs = find_pending_runs(runs, output_directory)
    message = "%d runs, of which %d need training; records go to %s"
    log.info(message, len(runs), len(pending_runs), output_directory)

    task = partial(_train_and_record, output_directory, data, device, jobs == 1)
    attempt = partial(_try_task, task)
    if jobs > 1:
        outcomes = _map_in_workers(attempt, pending_runs, jobs)
    else:
        outcomes = zip(pending_runs, map(attempt, pending_runs), strict=True)
    failed_runs: list[Run] = []
    for equivalent_runs, error in tqdm(outcomes, total=len(pending_runs), unit="run", disable=None):
        log.info(
            "%s/%s: %s", equivalent_runs[0].study, equivalent_runs[0].name, error or "recorded"
        )
        if error:
            failed_runs += equivalent_runs
    return failed_runs
