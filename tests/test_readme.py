import re
from pathlib import Path

from book.helpers import evidence
from book.helpers.evidence import claims, verdicts
from hpe_core import weights
from hpe_core.io.files import read_json

ROOT = Path(__file__).parents[1]
README = (ROOT / "README.md").read_text(encoding="utf-8")


def test_headline_scores_match_records():
    for name in weights.MODEL_NAMES:
        scores = read_json(ROOT / f"book/results/shipped/{name}.json")["scores"]["aflw2000"]
        assert re.search(rf"\| `{name}`[^|]*\| {scores['mae']:.2f}° \|", README)
        assert "coverage" not in scores or f"it holds {scores['coverage']:.0%}" in README
    photos = read_json(ROOT / "book/results/whole-photos/aflw2000.json")
    assert f"finds {photos['found_share']:.1%}" in README
    assert f"on them is {photos['whole_photos']['mae']:.2f}°" in README


def test_effects_match_records():
    for study, treated, control in (
        ("thesl", "*-2beta", "*-plain"),
        ("thesl", "tiers-*", "shared-*"),
        ("hubercaps-long", "gab-*", "plain-*"),
        ("hubercaps-long", "*-sarm-*", "*-dynamic-*"),
        ("hubercaps-long", "gab-sarm-huberl2", "plain-dynamic-mae"),
    ):
        effect = evidence.compute_effect(f"{study}/{treated}", f"{study}/{control}")
        assert evidence.format_effect(effect) in README


def test_verdict_counts_match_records():
    outcomes = [claims.evaluate_claim(claim).verdict for claim in claims.build_claims().values()]
    assert verdicts.NOT_RUN not in outcomes and verdicts.WEAK_BASELINE not in outcomes
    testable_count = len(outcomes) - outcomes.count(verdicts.NEEDS_FULL_SCALE)
    assert f"{outcomes.count(verdicts.TOO_NOISY)} of the {testable_count} claims" in README


def test_links_resolve():
    links = re.findall(r"\]\(([^)]+)\)", README)
    assert links and [link for link in links if not (ROOT / link).exists()] == []


def test_frame_rate_matches_benchmark_record():
    video = read_json(ROOT / "book/results/bench.json")["figures"]["video"]
    (rate,) = (line["value"] for line in video if line["what"] == "Tracking")
    assert f"at {rate:.0f} frames a second" in README
