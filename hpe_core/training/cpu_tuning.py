"""Workarounds for CPU training's slow kernels."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import chain, islice, repeat
from typing import Any

import torch
from timm.optim import muon
from torch import Tensor, nn

from hpe_core.utils.devices import has_bf16

# The only depthwise kernel size and stride that oneDNN computes quickly in bfloat16
FAST_KERNEL_AND_STRIDE = (3, 3), (1, 1)
# Columns per row from which `orthogonalise_wide` needs fewer multiplications than timm's iteration
MIN_WIDE_ASPECT_RATIO = 2

Coefficients = list[tuple[float, float, float]]  # Of each Newton–Schulz step's polynomial


@contextmanager
def force_fp32_depthwise(model: nn.Module) -> Iterator[None]:
    """Run the model's strided and large depthwise convolutions in float32 under CPU autocast.

    oneDNN has no fast bfloat16 kernel for their weight gradients, and its fallback takes more than
    half of a MobileNet's step.
    """
    autocast_states = []

    def disable_autocast(_: nn.Module, inputs: tuple[Tensor]) -> Tensor:
        autocast_states.append(torch.is_autocast_enabled("cpu"))
        torch.set_autocast_enabled("cpu", False)
        return inputs[0].float()

    def restore_autocast(_: nn.Module, __: tuple[Tensor], output: Tensor) -> Tensor:
        was_enabled = autocast_states.pop()
        torch.set_autocast_enabled("cpu", was_enabled)
        return output.bfloat16() if was_enabled else output

    with ExitStack() as hooks:
        for conv in model.modules():
            is_depthwise = isinstance(conv, nn.Conv2d) and conv.groups == conv.in_channels > 1
            is_slow = is_depthwise and (conv.kernel_size, conv.stride) != FAST_KERNEL_AND_STRIDE
            if is_slow and conv.weight.is_cpu:
                hooks.enter_context(conv.register_forward_pre_hook(disable_autocast))
                hooks.enter_context(conv.register_forward_hook(restore_autocast))
        yield


def orthogonalise_wide(
    matrix: Tensor, steps: int, coefficients: Coefficients, eps: float
) -> Tensor:
    """Return Muon's Newton–Schulz iterate of a float32 (..., rows, columns) `matrix`.

    Each step multiplies X by a polynomial in its Gram matrix X Xᵀ. Accumulating those
    (rows, rows) factors needs two products with X in all, in place of two in every step.
    """
    matrix = matrix / matrix.norm(dim=(-2, -1), keepdim=True).clamp(min=eps)
    gram = matrix @ matrix.mT
    product = identity = torch.eye(gram.shape[-1])
    for a, b, c in islice(chain(coefficients, repeat(coefficients[-1])), steps):
        factor = a * identity + b * gram + c * (gram @ gram)
        product = factor @ product
        gram = factor @ gram @ factor
    return product @ matrix


@contextmanager
def force_fp32_muon(device: torch.device) -> Iterator[None]:
    """Run Muon's Newton–Schulz iteration in float32 on a CPU that only emulates bfloat16.

    Emulation is over ten times slower, and timm's `Muon` has no argument for the type.
    """
    orthogonalise = muon.zeropower_via_newtonschulz

    def orthogonalise_fp32(
        matrix: Tensor, steps: int, coefficients: Coefficients, eps: float, **options: Any
    ) -> Tensor:
        # `create_optimizer` leaves `options` at their defaults, which change nothing.
        if matrix.shape[-1] >= MIN_WIDE_ASPECT_RATIO * matrix.shape[-2]:
            return orthogonalise_wide(matrix.float(), steps, coefficients, eps)
        return orthogonalise(matrix, steps, coefficients, eps, dtype=torch.float32, **options)

    if device.type == "cpu" and not has_bf16(device):
        muon.zeropower_via_newtonschulz = orthogonalise_fp32  # type: ignore[assignment]
    try:
        yield
    finally:
        muon.zeropower_via_newtonschulz = orthogonalise
