import csv
import io
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest

import hpe_core as hpe
from hpe_core.checkpoint import save_model
from hpe_core.cli import main
from hpe_core.io.files import read_json, write_json
from hpe_core.io.output_directory import lock_path
from hpe_core.studies import cost_estimate, fingerprints, runner
from hpe_core.studies.grid import load_grid
from tests import stand_ins
from tests.evaluation.labelled_heads import read_csv, write_csv, write_labelled_heads

GRID = """
seeds = 2
test = ["rendered:60"]
[recipe]
model.name = "fsanet"
crop.size = 64
data.train = "rendered:40"
samples = 4
batch = 4
validations = 1
precision = "fp32"
[arms]
plain = {}
l_2 = { loss.l2 = 0.1 }
"""
CSV_GRID = GRID.replace("rendered:40", "labels.csv").replace('"rendered:60"', '"labels.csv"')


@pytest.fixture
def run_study(tmp_path, monkeypatch):
    """Runs `hpe study` in `tmp_path` on a grid with the given text, and returns its status."""
    monkeypatch.chdir(tmp_path)

    def run_command(*options, text=GRID, name="mine"):
        Path(f"{name}.toml").write_text(text)
        return main(["study", f"{name}.toml", "--out", "out", "--device", "cpu", *options])

    return run_command


@pytest.fixture
def trained_recipes(monkeypatch):
    """The recipes that this process trains."""
    recipes = []

    def train_and_log(recipe, *arguments, **options):
        recipes.append(recipe)
        return hpe.train(recipe, *arguments, **options)

    monkeypatch.setattr(runner, "train", train_and_log)
    return recipes


@pytest.fixture
def labels(tmp_path):
    return write_labelled_heads(tmp_path, group_size=2)


def list_files(directory):
    paths = (path for path in directory.rglob("*") if path.is_file())
    return sorted(path.relative_to(directory).as_posix() for path in paths)


def relabel(path):
    write_csv(path, [row | {"yaw": float(row["yaw"]) + 1} for row in read_csv(path)])


@pytest.mark.slow
def test_only_pending_runs_are_trained_and_only_records_remain(
    run_study, trained_recipes, tmp_path
):
    assert run_study("--seeds", "1") == run_study() == run_study() == 0
    assert [recipe.seed for recipe in trained_recipes] == [0, 0, 1, 1]
    names = [f"mine/{arm}-seed{seed}.json" for arm in ("l_2", "plain") for seed in (0, 1)]
    assert list_files(tmp_path / "out") == names
    texts = [Path("out", name).read_text() for name in names]
    assert all(len(text) < 5000 and str(tmp_path) not in text for text in texts)


@pytest.mark.slow
def test_recipe_shared_by_two_studies_is_trained_once(run_study, trained_recipes, tmp_path):
    text = GRID.replace("l_2 = { loss.l2 = 0.1 }", "same = { batch = 4 }")
    for name in ("mine", "later"):
        assert run_study("--seeds", "1", text=text, name=name) == 0
    assert (len(trained_recipes), len(list_files(tmp_path / "out"))) == (1, 4)
    copy = read_json(tmp_path / "out/later/same-seed0.json")
    assert (copy["study"], copy["arm"]) == ("later", "same")


@pytest.mark.slow
def test_record_with_another_first_test_set_is_not_reused(run_study, trained_recipes):
    text = GRID + '[diagnostics]\nocclusion = ["plain"]\n'
    two_test_sets = text.replace('["rendered:60"]', '["rendered:50", "rendered:60"]')
    assert run_study("--only", "plain-seed0", text=two_test_sets, name="earlier") == 0
    assert run_study("--only", "plain-seed0", text=text) == 0
    assert len(trained_recipes) == 2
    assert list(read_json(Path("out/mine/plain-seed0.json"))["scores"]) == ["rendered:60"]


@pytest.mark.slow
def test_record_with_diagnostics_of_another_test_set_stops_the_study(run_study, capsys):
    text = GRID + '[diagnostics]\nocclusion = ["plain"]\n'
    original, reordered = (
        text.replace('["rendered:60"]', test_sets)
        for test_sets in ('["rendered:50", "rendered:60"]', '["rendered:60", "rendered:50"]')
    )
    assert run_study("--only", "plain-seed0", text=original) == 0
    assert run_study("--only", "plain-seed0", text=reordered) == 1
    assert "plain-seed0.json differs from this run in test;" in capsys.readouterr().err


def test_record_of_another_recipe_stops_the_study_and_is_kept(run_study, trained_recipes, capsys):
    assert run_study("--only", "plain-seed0") == 0
    path = Path("out/mine/plain-seed0.json")
    content = path.read_bytes()
    for options in ([], ["--table", "csv"]):
        assert run_study("--set", "optimizer.lr=0.5", *options) == 1
        assert "plain-seed0.json differs from this run in optimizer" in capsys.readouterr().err
    assert (len(trained_recipes), path.read_bytes()) == (1, content)


def test_users_file_at_a_record_path_is_kept(run_study, trained_recipes):
    path = Path("out/mine/plain-seed0.json")
    write_json(path, {"notes": "mine"})
    assert run_study() == 1
    assert (trained_recipes, read_json(path)) == ([], {"notes": "mine"})


def test_run_locked_by_another_process_is_skipped_and_others_train(run_study, tmp_path, caplog):
    with lock_path(Path("out/mine/plain-seed0.json")):
        assert run_study("--seeds", "1") == 1
    assert "another hpe process is writing it" in caplog.text
    assert list_files(tmp_path / "out") == ["mine/l_2-seed0.json"]


def test_only_held_out_faces_of_a_csv_are_scored(run_study, labels):
    text = CSV_GRID.replace('["labels.csv"]', '["labels.csv", "held-out"]')
    assert run_study("--only", "plain-seed0", text=text) == 0
    scores = read_json(Path("out/mine/plain-seed0.json"))["scores"]
    held_out_count = len(hpe.load_dataset(labels, split="validation"))
    assert scores["labels.csv"]["count"] == scores["labels.csv:held-out"]["count"] == held_out_count
    assert scores["labels.csv"]["excluded"] == 16 - held_out_count


def test_training_faces_of_legacy_init_checkpoint_are_not_scored(run_study, tmp_path):
    stand_ins.make_pointing04(tmp_path / "data")
    parent = hpe.create_model("fsanet")
    parent.recipe = {"model": {"name": "fsanet"}, "data": {"train": {"pointing04": 1.0}}}
    save_model(parent, "parent.safetensors")
    options = ("--only", "plain-seed0", "--data", "data", "--set", "init=parent.safetensors")
    assert run_study(*options, text=GRID.replace("rendered:60", "pointing04")) == 0
    scores = read_json(Path("out/mine/plain-seed0.json"))["scores"]["pointing04"]
    assert scores["excluded"] == len(hpe.load_dataset("pointing04", "data", split="train")) > 0


def test_test_set_of_training_faces_fails_before_training(run_study, trained_recipes, caplog):
    assert run_study("--set", "data.split=all", text=GRID.replace(":60", ":40")) == 1
    assert "all 40 faces are training data" in caplog.text
    assert not trained_recipes


@pytest.mark.slow
def test_records_of_other_labels_are_refused(run_study, trained_recipes, labels, capsys):
    assert run_study("--only", "plain-seed0", text=CSV_GRID) == 0
    labels.touch()
    assert run_study("--only", "plain-seed0", text=CSV_GRID) == 0
    relabel(labels)
    for pattern in ("plain", "plain-seed0"):
        assert run_study("--only", pattern, text=CSV_GRID) == 1
        assert "the dataset labels.csv differs" in capsys.readouterr().err
    assert len(trained_recipes) == 1

    # Another study does not reuse the outdated record, and a table does not average it.
    assert run_study("--only", "plain-seed0", text=CSV_GRID, name="later") == 0
    assert len(trained_recipes) == 2
    assert run_study("--only", "plain-seed1", text=CSV_GRID) == 0
    assert run_study("--table", "csv", text=CSV_GRID) == 1
    assert "plain-seed1.json" in capsys.readouterr().err


def test_records_of_other_splits_are_refused(run_study, labels, capsys):
    assert run_study("--only", "plain-seed0", text=CSV_GRID) == 0
    is_validation = {row["group"]: index < 12 for index, row in enumerate(read_csv(labels))}
    splits = {group: "validation" if value else "train" for group, value in is_validation.items()}
    write_csv(labels, [row | {"split": splits[row["group"]]} for row in read_csv(labels)])
    assert run_study(text=CSV_GRID) == 1
    assert "the dataset labels.csv differs" in capsys.readouterr().err


def test_records_of_edited_user_code_are_refused(run_study, monkeypatch, capsys):
    monkeypatch.setattr(fingerprints, "get_code_digests", lambda *_: {"loss": "before"})
    assert run_study("--only", "plain-seed0") == 0
    monkeypatch.setattr(fingerprints, "get_code_digests", lambda *_: {"loss": "after"})
    assert run_study() == 1
    assert "the code of loss mae differs" in capsys.readouterr().err


def test_legacy_record_of_a_csv_is_tabulated_but_not_extended(run_study, labels, capsys, caplog):
    assert run_study("--only", "plain-seed0", text=CSV_GRID) == 0
    path = Path("out/mine/plain-seed0.json")
    record = read_json(path)
    del record["inputs"], record["scores"]["labels.csv"]["excluded"]
    write_json(path, record)
    assert run_study("--only", "plain-seed0", text=CSV_GRID) == 0
    assert run_study(text=CSV_GRID) == 1
    assert "not recorded by hpe-core 0.3.0" in capsys.readouterr().err
    labels.unlink()
    assert run_study("--table", "csv", text=CSV_GRID) == 0
    assert [row["arm"] for row in csv.DictReader(io.StringIO(capsys.readouterr().out))] == ["plain"]
    assert "0.3.0 scored its training faces too" in caplog.text

    record["recipe"]["seed"] = 1
    record["data"]["fingerprint"] = "other labels"
    write_json(path.with_name("plain-seed1.json"), record)
    assert run_study("--table", "csv", text=CSV_GRID) == 0
    assert "training files changed between seeds" in caplog.text


@pytest.mark.slow
def test_tracker_logs_each_run_in_its_own_directory(run_study):
    assert run_study("--only", "plain-seed0", "--set", "tracker=tensorboard") == 0
    assert list(Path("out/logs/mine/plain-seed0").rglob("events.out.tfevents.*"))
    assert run_study("--table", "csv") == 0


def test_estimate_trains_nothing_and_scales_with_epochs(
    run_study, trained_recipes, capsys, monkeypatch
):
    assert run_study("--estimate") == 0
    assert capsys.readouterr().out.split()[-3:-1] == ["total", "4"]
    monkeypatch.setattr(cost_estimate, "measure_seconds_per_sample", lambda *_: 0.36)
    assert run_study("--estimate", "--set", "epochs=1000") == 0  # 20 training faces
    assert capsys.readouterr().out.split()[-1] == "8.0"
    assert not trained_recipes


@pytest.mark.slow
def test_workers_continue_after_failed_and_killed_runs(run_study, tmp_path, capsys, caplog):
    def kill_first_worker():
        while not (children := multiprocessing.active_children()):
            time.sleep(0.05)
        children[0].kill()

    text = (
        GRID.replace("seeds = 2", "seeds = 1") + 'third = { batch = 2 }\nbad.loss.name = "binned"'
    )
    threading.Thread(target=kill_first_worker, daemon=True).start()
    assert run_study("--jobs", "2", text=text) == 1
    assert "2 of 4 runs failed" in capsys.readouterr().err
    assert "worker process died" in caplog.text and "a model with bin logits" in caplog.text
    assert len(list_files(tmp_path / "out")) == 2

    # A worker and this process get the same result.
    third = tmp_path / "out/mine/third-seed0.json"
    worker_mae = read_json(third)["scores"]["rendered:60"]["mae"]
    third.unlink()
    assert run_study(text=text) == 1 and len(list_files(tmp_path / "out")) == 3
    assert read_json(third)["scores"]["rendered:60"]["mae"] == pytest.approx(worker_mae, abs=0.05)


@pytest.mark.skipif(os.name == "nt", reason="needs SIGKILL")
@pytest.mark.slow
def test_killed_study_resumes_its_long_run_and_keeps_no_weights(tmp_path):
    grid = tmp_path / "mine.toml"
    out = tmp_path / "out"
    grid.write_text(GRID.replace("validations = 1", "validations = 8\nepochs = 8"))
    options = ["study", str(grid), "--out", str(out), "--only", "plain-seed0", "--device", "cpu"]
    with subprocess.Popen([sys.executable, "-m", "hpe_core", *options]) as process:
        while not list(out.glob(".unfinished/*/state.safetensors")) and process.poll() is None:
            time.sleep(0.02)
        process.kill()
    assert process.returncode == -signal.SIGKILL and not list(out.glob("mine/*.json"))
    assert main(options) == 0
    assert list_files(out) == ["mine/plain-seed0.json"]
    assert len(read_json(out / "mine/plain-seed0.json")["curves"]) == 9


@pytest.mark.slow
def test_paper_scale_runs_on_stand_ins_of_its_datasets(tmp_path):
    data = tmp_path / "data"
    out = tmp_path / "out"
    for build in ("300w_lp", "aflw2000", "biwi", "upna"):
        getattr(stand_ins, f"make_{build}")(data / build)
    tiny = ["epochs=1", "validations=1", "batch=4", "crop.size=64", "train_crop.size=64"]
    tiny += ["model.backbone=resnet18", "model.pretrained=false", "precision=fp32"]
    arms = ["tiers-2beta", "gab-sarm-huberl2", "narrow"]
    grids = ["thesl", "hubercaps-within", "thesl-range"]
    options = ["--scale", "paper", "--seeds", "1", "--data", str(data), "--out", str(out)]
    options += [f"--set={each}" for each in tiny] + [f"--only={arm}" for arm in arms]
    assert main(["study", *grids, *options]) == 0

    tests = [{"aflw2000", "biwi"}, {"biwi:test"}, {"upna:test"}]
    for grid, arm, names in zip(grids, arms, tests, strict=True):
        record = read_json(out / f"{grid}-paper" / f"{arm}-seed0.json")
        assert set(record["scores"]) == names
        assert all(score["count"] and score["mae"] > 0 for score in record["scores"].values())
        assert record["recipe"]["optimizer"]["schedule"] == "steps"
    diagnostics = read_json(out / "thesl-paper/tiers-2beta-seed0.json")["diagnostics"]
    assert tuple(diagnostics) == load_grid("thesl")[5].diagnostics
    assert len(diagnostics["maps"]) == len(diagnostics["gradients"]) == 2
