"""The 10 claims of HuberCaps (Zhong et al., 2023), each with the checks that test it."""

from functools import partial
from statistics import fmean

import torch

import hpe_core as hpe
from hpe_core.losses import HuberLoss
from hpe_core.studies.statistics import contrast

from ...resources import load_record
from .. import metrics
from ..contrasts import compute_effect
from ..formatting import format_effect
from ..published import get_published_effect, get_published_error
from ..verdicts import Check
from .model import Claim, Comparison, Experiment

METHOD = "gab-sarm-huberl2"
BASELINE = "plain-dynamic-mae"
BIWI_SPLIT = "BIWI 70/30"

get_difference = partial(get_published_effect, "hubercaps")
get_error = partial(get_published_error, "hubercaps")


def make_main_experiment(*comparisons: Comparison) -> Experiment:
    """Return comparisons in the grid of the paper's Table 6."""
    return Experiment("hubercaps-long", BASELINE, get_error(6, BASELINE), comparisons)


def make_loss_experiment(*comparisons: Comparison) -> Experiment:
    """Return comparisons in the grid of the paper's Table 1."""
    return Experiment(
        "hubercaps-losses-long", "mae-none", get_error(1, "gab-sarm-mae"), comparisons
    )


def make_robustness_experiment(grid: str) -> Experiment:
    """Return H10's comparisons with FSA-Net in a grid that has both networks."""
    conditions = {
        "at yaw beyond 60°": metrics.get_large_yaw_error,
        "with a fifth of the crop occluded": metrics.get_occluded_error,
    }
    comparisons = [
        Comparison(f"Against FSA-Net, {condition}", "hubercaps", "fsanet", metric)
        for condition, metric in conditions.items()
    ]
    return Experiment(grid, "fsanet", get_error(2, "FSA-Net"), comparisons)


def build_loss_claims() -> dict[str, Claim]:
    errors = torch.tensor([0.01, 1.0, 100.0], requires_grad=True)
    (slopes,) = torch.autograd.grad(HuberLoss().per_angle(errors, torch.zeros(3)).sum(), errors)
    small, unit, large = slopes.tolist()
    return {
        "H1": Claim(
            "The Huber loss has a shrinking gradient near zero and resists outliers",
            "§3.6 and Eq. 8, by argument",
            [
                Check(
                    f"Its slope shrinks, from {unit:.2f} at 1° to {small:.2f} at 0.01°",
                    small < unit / 10,
                ),
                Check(
                    f"An outlier pulls no harder: the slope at 100° is {large:.2f}", large <= unit
                ),
            ],
        ),
        "H2": Claim(
            "The Huber loss alone is close to MAE",
            "Table 1, 4.78° against 4.81° on AFLW2000",
            experiments=[
                make_loss_experiment(
                    Comparison("Huber against MAE", "huber-none", "mae-none", expected="equivalent")
                )
            ],
        ),
        "H3": Claim(
            "The Huber loss overfits, and L2 regularisation cures it",
            "§4.3 and Table 1, with no training errors",
            experiments=[
                make_loss_experiment(
                    Comparison(
                        "Test minus training error, Huber against MAE",
                        "huber-none",
                        "mae-none",
                        metrics.get_generalisation_gap,
                        "higher",
                    ),
                    Comparison(
                        "Huber with L2 against Huber alone",
                        "huber-l2",
                        "huber-none",
                        published=get_difference(1, METHOD, "gab-sarm-huber"),
                    ),
                )
            ],
        ),
    }


def describe_whole_method() -> str:
    effect = compute_effect("hubercaps-strong/method", "hubercaps-strong/baseline")
    return (
        "With the paper's half of ResNet-50, in the shorter study `hubercaps-strong`, all three "
        f"modules change the error by {format_effect(effect)}."
    )


def count_routing_parameters(**arguments: str | int) -> int:
    with torch.device("meta"):
        routing = hpe.create_model("hubercaps", **arguments).heads.routing
    return sum(parameter.numel() for parameter in routing.parameters())


def build_module_claims() -> dict[str, Claim]:
    other_modules = ["gab-dynamic-mae", "plain-dynamic-huberl2"]
    pairs = ["gab-sarm-mae", "gab-dynamic-huberl2", "plain-sarm-huberl2"]
    sarm_lead = sum(get_difference(6, "plain-sarm-mae", arm) for arm in other_modules) / 2
    reduced = count_routing_parameters(routing="self-attention", capsules_per_stage=2)
    dynamic = count_routing_parameters(routing="dynamic")
    extra = count_routing_parameters(routing="self-attention") - dynamic
    return {
        "H4": Claim(
            "The global attention block (GAB) lowers the error",
            "Tables 6 and 7",
            experiments=[
                make_main_experiment(
                    Comparison(
                        "With against without",
                        "gab-*",
                        "plain-*",
                        published=get_difference(6, "gab-dynamic-mae", BASELINE),
                    )
                )
            ],
        ),
        "H5": Claim(
            "Self-attention routing (SARM) lowers the error, and is the best single module",
            "§4.5 and Tables 6 and 7",
            experiments=[
                make_main_experiment(
                    Comparison(
                        "Against dynamic routing",
                        "*-sarm-*",
                        "*-dynamic-*",
                        published=get_difference(6, "plain-sarm-mae", BASELINE),
                    ),
                    Comparison(
                        "Alone, against the other two alone",
                        "plain-sarm-mae",
                        other_modules,
                        published=sarm_lead,
                    ),
                )
            ],
            note="The paper gives SARM no equations. We follow Efficient-CapsNet, which also "
            "changes the squashing function; `hubercaps-controls-long` separates the two.",
        ),
        "H6": Claim(
            "SARM greatly reduces capsules and parameters",
            "§3.5 and §5, with no count",
            [
                Check(
                    f"With 6 input capsules it has {reduced:,} parameters, under half of dynamic "
                    f"routing's {dynamic:,} with 21",
                    reduced < dynamic / 2,
                )
            ],
            [
                Experiment(
                    "hubercaps-controls-long",
                    "dynamic",
                    get_error(6, BASELINE),
                    [
                        Comparison(
                            "SARM with 6 capsules against dynamic routing with 21",
                            "sarm-few",
                            "dynamic",
                            expected="not higher",
                        ),
                        Comparison(
                            "Does that take SARM? Against dynamic routing, both with 6",
                            "sarm-few",
                            "dynamic-few",
                        ),
                    ],
                )
            ],
            note="The paper names no smaller number, so 6 is our choice. All these arms share one "
            f"squashing function. With equal numbers of capsules, SARM adds {extra} parameters.",
        ),
        "H7": Claim(
            "The three modules are best together",
            "Tables 6 and 7 and Fig. 13",
            experiments=[
                make_main_experiment(
                    Comparison(
                        "All three against none",
                        METHOD,
                        BASELINE,
                        published=get_difference(6, METHOD, BASELINE),
                    ),
                    Comparison(
                        "All three against the mean of the pairs",
                        METHOD,
                        pairs,
                        published=get_difference(6, METHOD, "pair *"),
                    ),
                )
            ],
            note=describe_whole_method(),
        ),
    }


def build_speed_claim() -> Claim:
    sizes = load_record("sizes")
    networks = sizes["networks"]
    times = {name: dict(enumerate(network["milliseconds"])) for name, network in networks.items()}
    millions = {name: network["parameters"] / 1e6 for name, network in networks.items()}
    mean_times = {name: fmean(rounds.values()) for name, rounds in times.items()}
    ratio = mean_times["HuberCaps"] / mean_times["FSA-Net"]
    plain_ratio = mean_times["HuberCaps without GAB"] / mean_times["TriNet"]
    size_check = Check(
        "It is smaller than Hopenet: {HuberCaps:.2f}M against {Hopenet:.2f}M".format(**millions),
        millions["HuberCaps"] < millions["Hopenet"],
    )
    time_checks = [
        Check(
            f"Time against {name}",
            contrast([times["HuberCaps"]], [times[name]]),
            margin=0.0,
            unit=" ms",
        )
        for name in ("Hopenet", "FSA-Net × 3", "TriNet")
    ]
    return Claim(
        "HuberCaps is small, and the fastest of the models compared",
        "Table 5, 1.68M parameters and 12 frames a second, against 9 for Hopenet, 6 for FSA-Net "
        "and 10 for TriNet",
        [size_check, *time_checks],
        note=f"Timed on one crop and one thread of an {sizes['processor']}, in "
        f"{len(times['Hopenet'])} rounds. We follow the table's parameter counts, which set one "
        f"HuberCaps against three FSA-Nets (E16). One against one, HuberCaps takes {ratio:.1f} "
        "times FSA-Net's time. We reach 1.68M only without the GAB (E15), and that network takes "
        f"{plain_ratio:.2f} times TriNet's time.",
    )


def build_comparison_claims() -> dict[str, Claim]:
    return {
        "H8": build_speed_claim(),
        "H9": Claim(
            "HuberCaps has the best mean error in both protocols",
            "Tables 2 to 4, 4.60° on AFLW2000, 3.93° on BIWI and 2.78° on BIWI 70/30",
            paper_experiments=[
                make_main_experiment(
                    Comparison(
                        "Against TriNet's published error on AFLW2000",
                        METHOD,
                        get_error(2, "TriNet"),
                    ),
                    Comparison(
                        "The same on BIWI",
                        METHOD,
                        get_error(3, "TriNet", "BIWI"),
                        metrics.get_biwi_error,
                    ),
                ),
                Experiment(
                    "hubercaps-within",
                    BASELINE,
                    get_error(7, BASELINE, BIWI_SPLIT),
                    [
                        Comparison(
                            "The same on BIWI 70/30", METHOD, get_error(4, "TriNet", BIWI_SPLIT)
                        )
                    ],
                ),
            ],
            note="The first two tables omit some lower published errors (E19).",
        ),
        "H10": Claim(
            "It is better than FSA-Net under occlusion and at large angles",
            "The abstract and Figs. 9 to 12, in pictures",
            experiments=[make_robustness_experiment("hubercaps-comparison")],
            paper_experiments=[make_robustness_experiment("hubercaps-baselines")],
            note="Each network trains to near its published error: HuberCaps from ImageNet "
            "weights, and FSA-Net, which has none, for four times as long. So this compares two "
            "trained models, as the paper's figures do, and not two architectures. FSA-Net is one "
            "model here, not three.",
        ),
    }


def build_hubercaps_claims() -> dict[str, Claim]:
    """Return the claims H1 to H10, in order."""
    return build_loss_claims() | build_module_claims() | build_comparison_claims()
