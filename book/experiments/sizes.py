"""Count and time the papers' full-size networks, for HuberCaps's Table 5. Run on an idle machine.

python book/experiments/sizes.py
"""

import platform
import time
from pathlib import Path
from statistics import median

import torch

import hpe_core as hpe
from hpe_core.io.files import write_json

RECORD = Path(__file__).parents[1] / "results" / "sizes.json"
ROUND_COUNT = 25
PASS_COUNT = 5
NETWORKS = {
    "Hopenet": {"name": "hopenet"},
    "THESL-Net": {"name": "thesl"},
    "FSA-Net": {"name": "fsanet"},
    "FSA-Net × 3": {"name": "fsanet", "scoring": "ensemble"},
    "HuberCaps without GAB": {"name": "hubercaps", "gab": False},
    "HuberCaps": {"name": "hubercaps"},
    "HuberCaps × 3": {"name": "hubercaps", "scoring": "ensemble"},
    "TriNet": {"name": "trinet"},
}


@torch.inference_mode()
def measure_latency_ms(model: torch.nn.Module) -> float:
    """Return the median latency for one crop, after a warm-up pass."""
    crop = torch.rand(1, 3, model.crop.size, model.crop.size)
    times = []
    for _ in range(1 + PASS_COUNT):
        started = time.perf_counter()
        model(crop)
        times.append(1000 * (time.perf_counter() - started))
    return round(median(times[1:]), 2)


def main() -> None:
    torch.set_num_threads(1)
    models = {label: hpe.create_model(**arguments).eval() for label, arguments in NETWORKS.items()}
    # Interleaved, so that a temporary slowdown affects all networks equally.
    rounds = [
        {label: measure_latency_ms(model) for label, model in models.items()}
        for _ in range(ROUND_COUNT)
    ]
    networks = {
        label: {
            "pixels": model.crop.size,
            "parameters": sum(weight.numel() for weight in model.parameters()),
            "bytes": sum(value.nbytes for value in model.state_dict().values()),
            "milliseconds": [latencies[label] for latencies in rounds],
        }
        for label, model in models.items()
    }
    processor = f"{platform.machine()} processor with {torch.backends.cpu.get_cpu_capability()}"
    write_json(RECORD, {"processor": processor, "torch": torch.__version__, "networks": networks})


if __name__ == "__main__":
    main()
