import pytest

from book.helpers import RESULTS, evidence
from hpe_core.io.files import compute_sha256
from hpe_core.studies.grid import load_grid
from hpe_core.studies.records import get_record_path, load_run_record
from hpe_core.weights import resolve_checkpoint_path

UNRECORDED_RUNS = {
    "hubercaps-losses-long": ["mae-l2", "mse-*", "delta5-none", "unimproved-huber"],
    "hubercaps-controls-long": ["uniform", "*-keras"],
    "hubercaps-comparison": ["trinet"],
}


def test_published_effects_use_expected_rows():
    assert evidence.get_published_effect(
        "thesl", 7, "tiers-2beta", "shared-plain"
    ) == pytest.approx(-1.25)
    assert evidence.get_published_effect("thesl", 7, "*-beta", "*-plain") == pytest.approx(-0.61)
    gain = evidence.get_published_effect(
        "hubercaps", 7, "gab-sarm-huberl2", "plain-dynamic-mae", "BIWI 70/30"
    )
    assert gain == pytest.approx(-0.95)


@pytest.mark.parametrize("study", evidence.RECORDED_GRIDS)
def test_records_match_their_grid(study):
    current = {
        get_record_path(run, RESULTS) for run in load_grid(study) if load_run_record(run, RESULTS)
    }
    assert set((RESULTS / study).glob("*.json")) == current


@pytest.mark.parametrize("study", evidence.RECORDED_GRIDS)
def test_expected_runs_are_recorded(study):
    for run in load_grid(study):
        is_expected = not run.matches(UNRECORDED_RUNS.get(study, ()))
        assert get_record_path(run, RESULTS).exists() == is_expected, run.name


@pytest.mark.parametrize("name", ["hopenet", "thesl", "fsanet", "hubercaps"])
def test_inspected_weights_match_shipped_weights(name):
    digest = compute_sha256(resolve_checkpoint_path(name))
    run = evidence.load_shipped_records()[name]
    assert run["diagnostics"]["sha256"] == digest, "run book/experiments/inspect_shipped.py"
