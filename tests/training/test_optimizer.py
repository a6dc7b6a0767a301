import math
from functools import partial

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from timm.optim import muon
from torch import nn

import hpe_core as hpe
from hpe_core.training import cpu_tuning
from hpe_core.training.optimizer import compute_learning_rate, create_optimizer
from hpe_core.training.recipe import Optimizer
from tests.training.tiny import Tiny, train


def test_step_schedule_decays_after_each_interval():
    settings = Optimizer(lr=1, schedule="steps", drop_every=0.3, decay=0.1)
    rates = [compute_learning_rate(settings, progress) for progress in (0.29, 0.31, 0.95)]
    assert rates == pytest.approx([1, 0.1, 0.001])


def test_one_cycle_schedule_warms_up_and_decays_to_zero():
    rates = [compute_learning_rate(Optimizer(lr=1), progress) for progress in (0.05, 0.1, 0.55, 1)]
    assert rates == pytest.approx([0.5, 1, 0.5, 0])


@given(st.sampled_from(["one-cycle", "steps"]), st.floats(0, 1), st.floats(0.0001, 1))
def test_learning_rate_stays_between_zero_and_its_peak(schedule, progress, drop_every):
    settings = Optimizer(lr=0.5, schedule=schedule, drop_every=drop_every)
    assert 0 <= compute_learning_rate(settings, progress) <= 0.5


def test_frozen_stem_keeps_its_weights_while_the_heads_train():
    model = Tiny()
    stem_weight = model.stem.weight.clone()
    head_weight = model.heads.weight.clone()
    train(model=model, overrides={"optimizer.freeze_stem": True, "optimizer.head_factor": 5})
    assert torch.equal(model.stem.weight, stem_weight)
    assert not torch.equal(model.heads.weight, head_weight)


def test_missing_layer_error_names_the_recipe_key():
    with pytest.raises(hpe.HpeError, match=r"`optimizer\.freeze_stem` requires `model\.stem`"):
        create_optimizer(nn.Linear(1, 1), Optimizer(freeze_stem=True))


@pytest.mark.parametrize(("has_bf16", "expected"), [(True, torch.bfloat16), (False, torch.float32)])
def test_muon_does_not_use_emulated_bfloat16(monkeypatch, has_bf16, expected):
    orthogonalise = muon.zeropower_via_newtonschulz
    dtypes = set()

    def record_dtype(*arguments, **options):
        result = orthogonalise(*arguments, **options)
        dtypes.add(result.dtype)
        return result

    monkeypatch.setattr(muon, "zeropower_via_newtonschulz", record_dtype)
    monkeypatch.setattr(cpu_tuning, "has_bf16", lambda _: has_bf16)
    monkeypatch.setattr(cpu_tuning, "MIN_WIDE_ASPECT_RATIO", math.inf)
    train(overrides={"optimizer.name": "muon", "samples": 16})
    assert dtypes == {expected}
    assert muon.zeropower_via_newtonschulz is record_dtype


@pytest.mark.parametrize("shape", [(8, 8), (40, 8), (8, 16), (16, 8, 3, 3)])
@pytest.mark.parametrize("rank", [1, 8])
def test_float32_muon_step_matches_timm(monkeypatch, shape, rank):
    torch.manual_seed(0)
    gradient = torch.randn(shape[0], rank) @ torch.randn(rank, math.prod(shape[1:]))

    def compute_update():
        parameter = nn.Parameter(torch.zeros(shape))
        parameter.grad = gradient.reshape(shape).clone()
        muon.Muon([parameter], lr=1.0).step()
        return parameter.detach()

    monkeypatch.setattr(cpu_tuning, "has_bf16", lambda _: False)
    with cpu_tuning.force_fp32_muon(torch.device("cpu")):
        update = compute_update()
    reference = partial(muon.zeropower_via_newtonschulz, dtype=torch.float64)
    monkeypatch.setattr(muon, "zeropower_via_newtonschulz", reference)
    expected = compute_update()
    assert (update - expected).norm() < 1e-3 * expected.norm()
