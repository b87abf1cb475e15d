"""Plans: what nnU-Net's plans and dataset.json say about prediction."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from trtdsl.errors import TrtDslError, listing
from trtdsl.volumes.nnunet.normalization import SCHEMES, Normalization
from trtdsl.volumes.nnunet.resampling import FUNCTIONS, Resampling

_READERS = ("SimpleITKIO", "NibabelIO", "Tiff3DIO", "NaturalImage2DIO")
_REORIENTING = ("SimpleITKIOWithReorient", "NibabelIOWithReorient")


@dataclass(frozen=True)
class Plans:
    """Sizes and spacings are in the order that `transpose` makes."""

    name: str
    reader: str
    ending: str
    transpose: tuple[int, ...]
    spacing: tuple[float, ...]
    patch: tuple[int, ...]
    mirror_axes: tuple[int, ...]
    normalizations: tuple[Normalization, ...]
    resample_data: Resampling
    resample_logits: Resampling
    labels: tuple[int, ...]
    """The one that each output channel stands for."""
    has_regions: bool
    """Whether each channel is a mask of its own, drawn over those before it."""
    names: Mapping[int, str]
    ignored: int | None

    @staticmethod
    def of(noted: Mapping[str, Any]) -> "Plans":
        """From what `nnunet_plans.for_prediction` gives."""
        try:
            return _read(noted)
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            fault = f"they lack {error}" if isinstance(error, KeyError) else error
            raise TrtDslError(
                f"The plans and dataset.json can't be followed: {fault}. Restore them."
            ) from None

    @property
    def reorients(self) -> bool:
        return self.reader in _REORIENTING


def _read(noted: Mapping[str, Any]) -> Plans:
    if stage := noted.get("previous_stage"):
        raise TrtDslError(
            f"This is the second stage of a cascade, after {stage!r}, which trtdsl doesn't run. "
            "Use 3d_fullres or 3d_lowres."
        )
    _known("preprocessor", noted["preprocessor_name"], ["DefaultPreprocessor"])
    _known("label manager", noted.get("label_manager", "LabelManager"), ["LabelManager"])
    statistics = noted.get("foreground_intensity_properties_per_channel", {})
    schemes = zip(noted["normalization_schemes"], noted["use_mask_for_norm"], strict=True)
    data, logits = (
        Resampling.of(_known("resampling", noted[key], FUNCTIONS), noted[f"{key}_kwargs"])
        for key in ("resampling_fn_data", "resampling_fn_probabilities")
    )
    plans = Plans(
        str(noted["configuration"]),
        _known("reader", noted["image_reader_writer"], [*_READERS, *_REORIENTING]),
        str(noted["file_ending"]).lower(),
        tuple(map(int, noted["transpose_forward"])),
        tuple(map(float, noted["spacing"])),
        tuple(map(int, noted["patch_size"])),
        tuple(map(int, noted["mirror_axes"] or ())),
        tuple(
            Normalization.of(_known("normalisation", name, SCHEMES), masked, statistics.get(str(c)))
            for c, (name, masked) in enumerate(schemes)
        ),
        data,
        logits,
        *_labels(noted),
        dict(noted["labels"]).get("ignore"),
    )
    if sorted(plans.transpose) != [0, 1, 2]:
        raise ValueError(f"transpose_forward is {list(plans.transpose)}")
    sizes = (*plans.patch, *plans.spacing)
    if len(sizes) != 2 * len(plans.patch) or not all(0 < n < math.inf for n in sizes):
        raise ValueError(f"the patch is {list(plans.patch)} and the spacing {list(plans.spacing)}")
    if not set(plans.mirror_axes) <= set(range(len(plans.patch))):
        raise ValueError(f"the mirrored axes are {list(plans.mirror_axes)}")
    return plans


def _labels(noted: Mapping[str, Any]) -> tuple[tuple[int, ...], bool, dict[int, str]]:
    groups = {
        name: [int(n) for n in (value if isinstance(value, list | tuple) else [value])]
        for name, value in noted["labels"]
        if name != "ignore"
    }
    if all(len(group) == 1 for group in groups.values()):
        names = {group[0]: name for name, group in groups.items()}
        return tuple(range(len(names))), False, names
    order = tuple(map(int, noted["regions_class_order"]))
    regions = [name for name, group in groups.items() if any(group)]
    if len(order) != len(regions) or not all(0 <= label < 2**16 for label in order):
        raise ValueError(f"regions_class_order is {list(order)}, for {len(regions)} regions")
    return order, True, {0: "background"} | dict(zip(order, regions, strict=True))


def _known(what: str, name: str, known: Any) -> str:
    if name not in known:
        raise TrtDslError(
            f"The plans name the {what} {name!r}, and trtdsl has only {listing(list(known))}. "
            "Prepare the data with nnU-Net, and call the engine or trtdsl.vision.run_tiled."
        )
    return name
