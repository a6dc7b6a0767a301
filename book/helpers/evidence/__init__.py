"""The recorded studies: run records, paired contrasts between arms, and the published errors.

An arm is named with its study, as in "thesl/tiers-2beta". Where `Arms` is accepted, a glob pattern
such as "thesl/tiers-*" or a list pools several arms. A `Metric` is a key of the test scores ("mae",
"yaw", "geodesic") or a function of a run record.
"""

from hpe_core.studies.forest_plot import plot_forest

from .contrasts import compute_effect
from .formatting import (
    describe_training,
    format_effect,
    format_signed,
    show_effects,
    summarize_effects,
    tabulate_arms,
    tabulate_effects,
)
from .published import (
    get_published_effect,
    get_published_error,
    load_published_errors,
    tabulate_with_published,
)
from .records import (
    ERROR_KEYS,
    RECORDED_GRIDS,
    Arms,
    Metric,
    compute_mean,
    get_scores,
    get_seed_values,
    get_training_curves,
    load_arm_records,
    load_records,
    load_shipped_records,
    match_arms,
)

__all__ = [
    "ERROR_KEYS",
    "RECORDED_GRIDS",
    "Arms",
    "Metric",
    "compute_effect",
    "compute_mean",
    "describe_training",
    "format_effect",
    "format_signed",
    "get_published_effect",
    "get_published_error",
    "get_scores",
    "get_seed_values",
    "get_training_curves",
    "load_arm_records",
    "load_published_errors",
    "load_records",
    "load_shipped_records",
    "match_arms",
    "plot_forest",
    "show_effects",
    "summarize_effects",
    "tabulate_arms",
    "tabulate_effects",
    "tabulate_with_published",
]
