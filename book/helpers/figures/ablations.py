"""Figures and tables for the chapter "Ablations"."""

from collections.abc import Callable, Iterable, Mapping, Sequence

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from hpe_core.draw import draw_axes
from hpe_core.rotations import ANGLE_NAMES
from hpe_core.studies.statistics import Effect

from .. import evidence as ev
from ..style import ANGLE_COLORS, COLORS, FIGURE_WIDTH, GREY, MODEL_TITLES

RunsBySeed = Mapping[int, dict]  # One arm's run records
THESL_ARMS = {
    f"{heads}, {title}": f"{heads}-{weight}"
    for heads in ("shared", "tiers")
    for weight, title in (("plain", "plain"), ("beta", "β"), ("2beta", "2β"))
}
HUBERCAPS_ARMS = {
    "baseline": "plain-dynamic-mae",
    "GAB": "gab-dynamic-mae",
    "SARM": "plain-sarm-mae",
    "loss": "plain-dynamic-huberl2",
    "GAB + SARM": "gab-sarm-mae",
    "GAB + loss": "gab-dynamic-huberl2",
    "SARM + loss": "plain-sarm-huberl2",
    "all three": "gab-sarm-huberl2",
}
LINE_STYLES = ("o-", "s--", "^-.", "D:", "v-")


def format_counts(counts: Iterable[int]) -> str:
    """Return the distinct `counts` in ascending order, joined by "or"."""
    return " or ".join(f"{count:,}" for count in sorted(set(counts)))


def tabulate_grid_sizes() -> pd.DataFrame:
    """Return the counts of arms, seeds and runs of each recorded grid, from its records."""
    rows = {}
    for study in ev.RECORDED_GRIDS:
        arms = ev.load_records(study)
        runs = [run for arm in arms.values() for run in arm.values()]
        rows[study] = {
            "arms": len(arms),
            "seeds": format_counts(map(len, arms.values())),
            "samples per run": format_counts(run["recipe"]["samples"] for run in runs),
            "runs": len(runs),
            "of those, in fp32": sum(run["precision"] == "fp32" for run in runs),
        }
    return pd.DataFrame.from_dict(rows, orient="index")


def tabulate_published_ablation(
    paper: str, tables: Sequence[int], arms: Mapping[str, str]
) -> pd.DataFrame:
    """Return the MAE in `tables` of `paper`, by {label: arm} (rows) and test set (columns)."""
    rows = ev.load_published_errors(paper).query("table in @tables")
    errors = rows.pivot(columns="test", values="mae").loc[rows.index.unique()]
    return errors.rename({arm: label for label, arm in arms.items()}).rename_axis(columns=None)


def tabulate_measured_ablation(study: str, arms: Mapping[str, str]) -> pd.DataFrame:
    """Return our mean errors in degrees for each {label: arm} of `study`."""
    return ev.tabulate_arms({label: f"{study}/{arm}" for label, arm in arms.items()})


def compute_effects(
    study: str, comparisons: Mapping[str, tuple[str, str]], metric: ev.Metric = "mae"
) -> dict[str, Effect]:
    """Return the effect on `metric` of each {label: (treated, control)} within `study`."""
    return {
        name: ev.compute_effect(f"{study}/{treated}", f"{study}/{control}", metric)
        for name, (treated, control) in comparisons.items()
    }


def plot_seed_ranking(errors: pd.DataFrame, seed: int) -> Figure:
    """Plot `errors`, by seed (rows) and arm (columns), highlighting `seed` and its best arm."""
    figure, axis = plt.subplots(figsize=(FIGURE_WIDTH, 3))
    rows = np.arange(errors.shape[1])
    for _, other_errors in errors.iterrows():
        axis.plot(other_errors, rows, "o", color="#cccccc", markersize=5)
    seed_errors = errors.loc[seed]
    axis.plot(seed_errors, rows, "o", color=COLORS["black"], markersize=8)
    axis.plot(
        seed_errors.min(), seed_errors.argmin(), "*", color=COLORS["vermilion"], markersize=18
    )
    axis.set_yticks(rows, errors.columns)
    axis.set(xlabel="MAE on held-out heads (°)", ylim=(len(rows) - 0.5, -0.5))
    axis.set_title(f"With seed {seed}, the winner is “{seed_errors.idxmin()}”")
    return figure


def plot_statistical_power(detectable: pd.DataFrame, published: Mapping[str, float]) -> Figure:
    """Plot `detectable` effects against the seed count (rows), marking `published` effects."""
    figure, axis = plt.subplots()
    for style, (label, line) in zip(LINE_STYLES, detectable.items(), strict=False):
        axis.loglog(line, style, label=label)
    for label, size in published.items():
        axis.axhline(size, color=GREY, linewidth=1)
        axis.text(1.01, size, label, fontsize=9, va="center", transform=axis.get_yaxis_transform())
    ticks = [0.02, 0.05, 0.1, 0.2, 0.5, 1, 2]
    axis.set_xticks(detectable.index, map(str, detectable.index))
    axis.set_yticks(ticks, map(str, ticks))
    axis.minorticks_off()
    axis.set(xlabel="seeds for each arm", ylabel="smallest detectable effect (°)", ylim=(0.012, 4))
    figure.legend(loc="outside upper right", ncols=2)
    return figure


def plot_effects_by_angle(study: str, arms: Mapping[str, str]) -> Figure:
    """Plot each angle's change in error from the first of `arms`, with its confidence interval."""
    (baseline, control), *others = arms.items()
    size = (FIGURE_WIDTH, 1.2 + 0.3 * len(others))
    figure, axes = plt.subplots(1, 3, figsize=size, sharex=True, sharey=True)
    for axis, angle in zip(axes, ANGLE_NAMES, strict=True):
        effects = [
            ev.compute_effect(f"{study}/{arm}", f"{study}/{control}", angle) for _, arm in others
        ]
        means = [effect.mean for effect in effects]
        half_widths = [effect.high - effect.mean for effect in effects]
        axis.barh([name for name, _ in others], means, xerr=half_widths, color=ANGLE_COLORS[angle])
        axis.axvline(0, color=GREY, linewidth=1)
        axis.set_title(angle)
    axes[0].invert_yaxis()
    axes[1].set_xlabel(f"change in error from “{baseline}” (°)")
    return figure


def _tabulate_by_seed(
    lines: Mapping[str, RunsBySeed], get_series: Callable[[dict], dict]
) -> dict[str, pd.DataFrame]:
    return {
        label: pd.DataFrame({seed: get_series(run) for seed, run in runs.items()})
        for label, runs in lines.items()
    }


def _draw_seed_bands(
    axis: Axes, lines: Mapping[str, pd.DataFrame], colors: Sequence[str] = ()
) -> None:
    """Draw each frame's mean over seeds (columns), and a band from their minimum to maximum."""
    for index, (label, seeds) in enumerate(lines.items()):
        color = colors[index] if colors else f"C{index}"
        axis.plot(seeds.mean(axis=1), LINE_STYLES[index], color=color, label=label, markersize=5)
        low, high = seeds.min(axis=1), seeds.max(axis=1)
        axis.fill_between(seeds.index, low, high, color=color, alpha=0.15, linewidth=0)


def plot_training_curves(arms: Mapping[str, str]) -> Figure:
    """Plot each {label: arm}'s validation MAE and mean cross-entropy weight during training."""
    figure, axes = plt.subplots(1, 2, sharex=True)
    for axis, key in zip(axes, ("mae", "weight"), strict=True):
        lines = {label: ev.get_training_curves(arm, key).iloc[1:] for label, arm in arms.items()}
        _draw_seed_bands(
            axis, {label: line.set_axis(line.index / 1000) for label, line in lines.items()}
        )
        axis.set_xlabel("training samples (thousands)")
    axes[0].set_ylabel("validation MAE (°)")
    axes[1].set(ylabel="mean weight of cross-entropy", ylim=(0, 2))
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=4)
    return figure


def _draw_error_by_yaw(
    axis: Axes, lines: Mapping[str, RunsBySeed], colors: Sequence[str] = ()
) -> None:
    def get_band_errors(run: dict) -> dict[float, float]:
        bands = ev.get_scores(run)["by_yaw"].items()
        return {np.mean([*map(int, name.split("-"))]): band["mae"] for name, band in bands}

    _draw_seed_bands(axis, _tabulate_by_seed(lines, get_band_errors), colors)
    axis.set(
        xlabel="absolute ground-truth yaw (°)", ylabel="MAE on AFLW2000 (°)", xticks=(0, 30, 60, 90)
    )


def plot_error_by_yaw(lines: Mapping[str, RunsBySeed]) -> Figure:
    """Plot the MAE by yaw band for each {label: runs by seed} of `lines`."""
    figure, axis = plt.subplots()
    _draw_error_by_yaw(axis, lines)
    axis.set_ylim(0)
    axis.legend()
    return figure


def plot_robustness(lines: Mapping[str, RunsBySeed], colors: Sequence[str] = ()) -> Figure:
    """Plot the MAE by yaw band and by occluded fraction, for each {label: runs by seed}."""

    def get_occlusion_errors(run: dict) -> dict[float, float]:
        errors = run["diagnostics"]["occlusion"].items()
        return {0: ev.get_scores(run)["mae"]} | {
            100 * float(fraction): mae for fraction, mae in errors
        }

    figure, (left, right) = plt.subplots(1, 2, sharey=True, figsize=(FIGURE_WIDTH, 3.4))
    _draw_error_by_yaw(left, lines, colors)
    _draw_seed_bands(right, _tabulate_by_seed(lines, get_occlusion_errors), colors)
    right.set(xlabel="occluded fraction of the crop (%)", ylim=(0, None))
    figure.legend(*left.get_legend_handles_labels(), loc="outside upper center", ncols=2)
    return figure


def plot_predictions(
    images: Sequence[np.ndarray],
    ground_truth: torch.Tensor,
    predictions: Mapping[str, torch.Tensor],
) -> Figure:
    """Plot a row for each of N `images`: its ground-truth axes, then each model's with its MAE.

    `ground_truth` and the values of `predictions` are (N, 3) angles in degrees.
    """
    columns = {"label": ground_truth, **predictions}
    size = (FIGURE_WIDTH, 1.5 * len(images) + 0.3)
    figure, axes = plt.subplots(len(images), len(columns), figsize=size, squeeze=False)
    for row, image in enumerate(images):
        for axis, (name, angles) in zip(axes[row], columns.items(), strict=True):
            axis.imshow(draw_axes(image, angles[row].tolist(), length=0.36 * len(image)))
            axis.set(xticks=[], yticks=[], frame_on=False)
            axis.set_title(MODEL_TITLES.get(name, name) if row == 0 else "", fontsize=10)
            if name in predictions:
                axis.set_xlabel(
                    f"{(angles[row] - ground_truth[row]).abs().mean():.1f}°", fontsize=10
                )
    return figure
