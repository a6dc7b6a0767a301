"""The 14 claims of THESL-Net (Zhu et al., 2022), each with the checks that test it."""

from functools import partial

import torch

from hpe_core.bins import expected_angle
from hpe_core.losses import BinnedLoss

from .. import metrics
from ..contrasts import compute_effect
from ..formatting import format_effect
from ..published import get_published_effect, get_published_error
from ..verdicts import Check
from .model import Claim, Comparison, Experiment

BIN_EDGES = torch.arange(-99.0, 99.0, 3.0, dtype=torch.float64)
UNITLESS = {"margin": 0.05, "unit": ""}  # For cosines and overlaps, whose largest value is 1
BIWI_SPLIT = "BIWI 70/30"

get_difference = partial(get_published_effect, "thesl")
get_error = partial(get_published_error, "thesl")


def compute_loss(logits: torch.Tensor, label_deg: float, weight: str = "plain") -> float:
    """Return one angle's binned loss, from (66,) logits."""
    label = torch.tensor(label_deg, dtype=torch.float64)
    return BinnedLoss(weight).per_angle(logits, expected_angle(logits), label)[0].item()


def make_logits(probability: float) -> torch.Tensor:
    """Return (66,) logits with `probability` on the bin at 0° and the rest on the bin at 3°."""
    masses = {0: probability, 3: 1 - probability}
    return torch.tensor([masses.get(edge, 1e-20) for edge in BIN_EDGES.tolist()]).double().log()


def make_main_experiment(*comparisons: Comparison, grid: str = "thesl") -> Experiment:
    """Return comparisons in a grid that holds the baseline of the paper's Table 7."""
    return Experiment(grid, "shared-plain", get_error(7, "shared-plain"), comparisons)


def make_biwi_experiment(*comparisons: Comparison) -> Experiment:
    """Return comparisons on BIWI 70/30, beside the baseline of the paper's Table 8."""
    baseline = get_error(8, "shared-plain", BIWI_SPLIT)
    return Experiment("thesl-within", "shared-plain", baseline, comparisons)


def make_identity_experiment(grid: str) -> Experiment:
    """Return T14's comparison in a grid whose first test set has several persons in each pose."""
    comparison = Comparison(
        "Standard deviation between persons at one pose, with against without",
        "attention",
        "no-attention",
        metrics.get_inter_subject_std,
    )
    baseline = get_error(7, "shared-plain")
    return Experiment(grid, "no-attention", baseline, [comparison], metrics.get_aflw2000_error)


def compare_table_7(description: str, treated: str, control: str) -> Comparison:
    return Comparison(description, treated, control, published=get_difference(7, treated, control))


def build_analytic_claims() -> dict[str, Claim]:
    below, above = (-((BIN_EDGES - centre) ** 2) / 18 for centre in (3 - 1e-6, 3 + 1e-6))
    prediction_step = abs(compute_loss(above, 2.5) - compute_loss(below, 2.5))
    # Against a label of 2.5°, these predictions have errors of 0.2°, 0.5° and 1°.
    near, confident, far = map(make_logits, (0.1, 0.001, 0.5))
    label_step = abs(compute_loss(near, 3.0) - compute_loss(near, 3 - 1e-6))
    plain = [compute_loss(logits, 2.5) for logits in (near, far)]
    weighted = [compute_loss(logits, 2.5, "beta") for logits in (confident, far)]
    return {
        "T1": Claim(
            "Cross-entropy plus squared error is discontinuous",
            "§3.4 and Eq. 7, by argument",
            [
                Check(
                    "Does the loss jump as the prediction crosses a bin edge? Its step is "
                    f"{prediction_step:.4f}",
                    prediction_step > 0.01,
                )
            ],
            note=f"The loss does jump, by {label_step:.1f} in our example, when the *label* "
            "crosses an edge, but gradient descent never moves a label. Section 3.4 explains "
            "its “discontinuity” as cross-entropy outweighing the squared error near an edge. In "
            "that sense the claim is T2, and it holds.",
        ),
        "T2": Claim(
            "That loss can rank a smaller error above a larger one",
            "§1 and §3.4, two worked examples",
            [
                Check(
                    "An error of 0.2° costs {:.2f}, and one of 1° only {:.2f}".format(*plain),
                    plain[0] > plain[1],
                )
            ],
        ),
        "T3": Claim(
            "β gives the loss the same trend as the error",
            "§3.4 and Eq. 9, by argument",
            [
                Check(
                    "Does a smaller error always cost less? With β, 0.5° can cost {:.2f} where 1° "
                    "costs {:.2f}".format(*weighted),
                    weighted[0] <= weighted[1],
                )
            ],
            note="As a tendency it is right: β makes such inversions much rarer.",
        ),
    }


def describe_tiers() -> str:
    training = compute_effect("thesl/tiers-*", "thesl/shared-*", metrics.get_training_error)
    within = compute_effect("thesl-within/tiers-*", "thesl-within/shared-*")
    strong = compute_effect("thesl-strong/method", "thesl-strong/baseline")
    return (
        "These runs have no Dynamic ReLU; `thesl-long` and `thesl-full` add it. "
        f"Tiers change the error on the *training* faces by {format_effect(training)}, and the "
        f"error within Pointing'04 by {format_effect(within)}. Under our strong augmentation, "
        f"tiers and 2β together change it by {format_effect(strong)}."
    )


def build_ablation_claims() -> dict[str, Claim]:
    probed = [[f"{heads}-plain", f"{heads}-2beta"] for heads in ("tiers", "shared")]
    rotation_losses = [
        Comparison("Rotation loss against 2β", "rotation", "tiers-2beta", expected="equivalent"),
        Comparison(
            "Both against 2β",
            "rotation-2beta",
            "tiers-2beta",
            expected="higher",
            published=get_difference(6, "rotation-2beta", "tiers-2beta", BIWI_SPLIT),
        ),
    ]
    training = [Comparison("All three against none", "dynamic-relu", "hopenet", published=-0.5)]
    return {
        "T4": Claim(
            "Weighting by β lowers the error",
            "Tables 7 and 8",
            experiments=[
                make_main_experiment(compare_table_7("β against no weight", "*-beta", "*-plain"))
            ],
        ),
        "T5": Claim(
            "2β beats β and speeds convergence",
            "§3.4 and Tables 7 and 8, with no curves",
            experiments=[
                make_main_experiment(
                    compare_table_7("2β against β", "*-2beta", "*-beta"),
                    Comparison(
                        "The same on validation data, after a fifth of the run",
                        "*-2beta",
                        "*-beta",
                        metrics.get_early_error,
                    ),
                )
            ],
        ),
        "T6": Claim(
            "The tiered module lowers the error",
            "Tables 7 and 8",
            experiments=[
                make_main_experiment(
                    compare_table_7("Tiers against shared heads", "tiers-*", "shared-*")
                )
            ],
            note=describe_tiers(),
        ),
        "T7": Claim(
            "Tiers reduce interference between angles and separate their regions of interest",
            "§3.3 and Figs. 3 and 8, in pictures",
            experiments=[
                make_main_experiment(
                    Comparison(
                        "Cosine between the angles' gradients",
                        *probed,
                        metrics.get_gradient_cosine,
                        "higher",
                        **UNITLESS,
                    ),
                    Comparison(
                        "Overlap of their Grad-CAM maps",
                        *probed,
                        metrics.get_map_overlap,
                        **UNITLESS,
                    ),
                )
            ],
        ),
        "T8": Claim(
            "The 2β loss matches a rotation-matrix loss, and using both is worse",
            "Table 6, on BIWI 70/30",
            experiments=[make_main_experiment(*rotation_losses, grid="thesl-controls")],
            paper_experiments=[make_biwi_experiment(*rotation_losses)],
        ),
        "T9": Claim(
            "Oversampling with mirroring, Dynamic ReLU and AdamW help",
            "§3.5 and Fig. 4, on BIWI 70/30",
            experiments=[
                Experiment("thesl-training", "dynamic-relu", get_error(7, "shared-plain"), training)
            ],
            paper_experiments=[
                Experiment(
                    "thesl-training",
                    "dynamic-relu",
                    get_error(8, "shared-plain", BIWI_SPLIT),
                    training,
                )
            ],
            note="This mostly tests Dynamic ReLU. Both arms mirror, as Hopenet's authors did. Our "
            "yaw bands already hold 23%, 38% and 39% of the faces, so oversampling them to 20%, "
            "40% and 40% changes little. And AdamW's decay of 10⁻⁵ shrinks a weight of the trunk "
            "by under 0.001% in our runs, and by under 0.4% in the paper's 200 epochs.",
        ),
        "T13": Claim(
            "It is much better than Hopenet at large angles and under occlusion",
            "§4.5 and Fig. 7, on selected images",
            experiments=[
                make_main_experiment(
                    Comparison(
                        "Against Hopenet, at yaw beyond 60°",
                        "tiers-2beta",
                        "shared-plain",
                        metrics.get_large_yaw_error,
                        published=-10.0,
                    ),
                    Comparison(
                        "Against Hopenet, with a fifth of the crop occluded",
                        "tiers-2beta",
                        "shared-plain",
                        metrics.get_occluded_error,
                        published=-4.0,
                    ),
                )
            ],
            note="Both networks train with CutOut. The published differences are those of the "
            "paper's selected images; ours are means over the test set.",
        ),
        "T14": Claim(
            "External attention makes the model robust to identity",
            "§4.5 and Fig. 9, in pictures",
            experiments=[make_identity_experiment("thesl-attention")],
            paper_experiments=[make_identity_experiment("thesl-identity")],
            note="The runs of `thesl-attention` are very short, have no Dynamic ReLU, and use our "
            "strong augmentation and Muon. Their baseline is judged on AFLW2000.",
        ),
    }


def build_full_scale_claims() -> dict[str, Claim]:
    backbones = [
        Comparison(f"With against without, on {name}", f"{name}-with", f"{name}-without")
        for name in ("resnet50", "resnet101", "convnext")
    ] + [
        Comparison(f"resnet50 against {name}", "resnet50-with", f"{name}-with")
        for name in ("resnet101", "convnext")
    ]
    return {
        "T10": Claim(
            "The method helps every backbone, and ResNet-50 is best",
            "Table 1, from 6.16° to 4.40° for ResNet-50",
            paper_experiments=[
                Experiment(
                    "thesl-backbones",
                    "resnet50-without",
                    get_error(1, "resnet50-without"),
                    backbones,
                )
            ],
            note="Our runs of other backbones are short and of one seed, so they give no verdict. "
            "[Ablations](ablations.ipynb) has them.",
        ),
        "T11": Claim(
            "THESL-Net is best on BIWI and second on AFLW2000",
            "Tables 2 and 3, 3.56° on BIWI and 4.40° on AFLW2000",
            paper_experiments=[
                make_main_experiment(
                    Comparison(
                        "Against MFDNet's published error on BIWI",
                        "tiers-2beta",
                        get_error(3, "MFDNet", "BIWI"),
                        metrics.get_biwi_error,
                    ),
                    Comparison(
                        "Against FDN's published error on AFLW2000",
                        "tiers-2beta",
                        get_error(2, "FDN"),
                    ),
                )
            ],
        ),
        "T12": Claim(
            "It leads on BIWI 70/30, and holds up across angle ranges",
            "Tables 4 and 5 and Fig. 6, 2.85° on BIWI 70/30 and 1.54° on UPNA 90/10",
            paper_experiments=[
                Experiment(
                    "thesl-range",
                    "wide",
                    get_error(8, "shared-plain", BIWI_SPLIT),
                    [
                        Comparison(
                            "Against TriNet's published error on BIWI 70/30",
                            "wide",
                            get_error(4, "TriNet", BIWI_SPLIT),
                        ),
                        Comparison(
                            "Against the best other published error on UPNA 90/10",
                            "narrow-90",
                            get_error(5, "AAM+POSIT", "UPNA 90/10"),
                        ),
                    ],
                )
            ],
            note="In Table 4 itself the lead is in yaw alone (E2).",
        ),
    }


def build_thesl_claims() -> dict[str, Claim]:
    """Return the claims T1 to T14, in order."""
    claims = build_analytic_claims() | build_ablation_claims() | build_full_scale_claims()
    return dict(sorted(claims.items(), key=lambda item: int(item[0][1:])))
