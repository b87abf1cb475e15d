"""Reading the plans that nnU-Net keeps in or beside a checkpoint."""

from typing import Any

from trtdsl.errors import TrtDslError
from trtdsl.models import saved
from trtdsl.models.unets.medical import Style
from trtdsl.weights import Weights

_FOR_PREDICTION = (
    *("preprocessor_name", "previous_stage", "patch_size", "spacing", "transpose_forward"),
    *("normalization_schemes", "use_mask_for_norm", "foreground_intensity_properties_per_channel"),
    *("resampling_fn_data", "resampling_fn_probabilities", "image_reader_writer", "label_manager"),
    *("resampling_fn_data_kwargs", "resampling_fn_probabilities_kwargs"),
    *("file_ending", "regions_class_order"),
)


def for_prediction(w: Weights, plans: Any = None, dataset: Any = None) -> dict[str, Any]:
    """All that prediction needs, by default from the checkpoint's own copies. Empty if unknown."""
    arguments = lookup(w.metadata, "init_args")
    plans, dataset = (
        plans or lookup(arguments, "plans"),
        dataset or lookup(arguments, "dataset_json"),
    )
    name = arguments.get("configuration")
    if "patch_size" not in (configuration := _resolved(lookup(plans, "configurations"), name)):
        return {}
    known = dataset | plans | configuration
    return {key: known[key] for key in _FOR_PREDICTION if key in known} | {
        "configuration": name,
        "labels": [list(pair) for pair in lookup(dataset, "labels").items()],  # as order matters
        "mirror_axes": w.metadata.get("inference_allowed_mirroring_axes"),
    }


def architecture(w: Weights) -> dict[str, Any] | None:
    """None if no plans tell. Those from before version 2.3 are empty, as they have no choices."""
    arguments = lookup(w.metadata, "init_args")
    plans = lookup(arguments, "plans", "configurations") or lookup(
        w.metadata, "plans", "configurations"
    )
    if (name := str(arguments.get("configuration"))) in plans:
        return _inherited(plans, name)
    fitting = [found for name in plans if _fits(found := _inherited(plans, name), w)]
    return fitting[0] if fitting and all(each == fitting[0] for each in fitting) else None


def style(
    planned: dict[str, Any],
    activation: Any,
    norm_groups: int | None,
    eps: float | None,
    order: str | None,
) -> Style:
    """The user's options win over the plans."""
    if order is None:
        order = "N" * bool(planned.get("norm_op", True)) + "A" * bool(planned.get("nonlin", True))
        order = order[::-1] if planned.get("nonlin_first") else order
    return Style.of(
        activation or _activation(planned),
        _groups(planned) if norm_groups is None else norm_groups,
        lookup(planned, "norm_op_kwargs").get("eps") if eps is None else eps,
        order,
    )


def lookup(tree: Any, *path: str) -> dict[str, Any]:
    for name in path:
        tree = tree.get(name) if isinstance(tree, dict) else None
    return tree if isinstance(tree, dict) else {}


def _resolved(plans: dict[str, Any], name: Any) -> dict[str, Any]:
    """A configuration, with what it inherits."""
    found: dict[str, Any] = {}
    for _ in plans:
        found = (own := lookup(plans, str(name))) | found
        name = own.get("inherits_from")
    return found


def _inherited(plans: dict[str, Any], name: Any) -> dict[str, Any]:
    return lookup(_resolved(plans, name), "architecture", "arch_kwargs")


def _fits(planned: dict[str, Any], w: Weights) -> bool:
    """Whether the strides after the first are the kernels of the transposed convolutions."""
    ups = w / "decoder.transpconvs"
    kernels = [list((ups / name)["weight"].shape[2:]) for name in reversed(ups.children())]
    strides = planned.get("strides", [])[1:]
    return bool(planned) and kernels == [
        step if isinstance(step, list) else [step] * len(kernels[0]) for step in strides
    ]


def _groups(planned: dict[str, Any]) -> int | None:
    name = str(planned.get("norm_op") or "InstanceNorm").rpartition(".")[2]
    arguments = lookup(planned, "norm_op_kwargs")
    if "GroupNorm" in name and isinstance(groups := arguments.get("num_groups"), int):
        return groups
    if "InstanceNorm" in name or (
        "BatchNorm" in name and arguments.get("track_running_stats", True)
    ):
        return None
    raise TrtDslError(
        f"The plans name the norm {name}, with {arguments}, which trtdsl can't follow. For a group "
        "norm, give norm_groups. For another, use trtdsl.from_torch on the model."
    )


def _activation(planned: dict[str, Any]) -> saved.Activation | None:
    kind = str(planned.get("nonlin") or "LeakyReLU").rpartition(".")[2]
    return None if kind == "PReLU" else saved.activation_of(kind, lookup(planned, "nonlin_kwargs"))
