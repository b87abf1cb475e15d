"""The constructor's arguments, which segmentation-models-pytorch saves in config.json."""

from typing import Any

from trtdsl.errors import TrtDslError, listing, warn
from trtdsl.models import reading
from trtdsl.models.encoders import input_channels
from trtdsl.weights import Weights
from trtdsl.weights.store import checkpoint_of

_FOLLOWED = {"activation", "aux_params", "bn_eps", "classes", "in_channels", "upsampling"}
_CLASSES = ("Unet", "UnetPlusPlus", "FPN")
_FOR_TRAINING = {"bn_momentum", "drop_block_rate", "drop_path_rate", "drop_rate", "zero_init_last"}


def argument(w: Weights, name: str, default: Any = None) -> Any:
    value = _config(w).get(name)
    return default if value is None else value


def note_guess(w: Weights, name: str, option: str, given: Any, default: Any) -> None:
    """An argument that no key shows is a guess, unless the user or a config.json tells it."""
    if name not in _config(w) and "_model_class" not in _config(w):
        reading.assumed(w, option, given, default)


def check_encoder_arguments(w: Weights) -> None:
    """What the model doesn't take itself goes to timm, and may change layers but not their keys."""
    if argument(w, "output_stride", 32) != 32:
        raise _unfollowed(["output_stride"])
    unknown = [
        name
        for name in _config(w).keys() - {*_FOLLOWED, *_FOR_TRAINING, "output_stride"}
        if not name.startswith(("_", "encoder_", "decoder_")) and argument(w, name, {}) != {}
    ]
    if unknown and argument(w, "encoder_name", "").startswith("tu-"):
        raise _unfollowed(sorted(unknown))


def drop_foreign_config(w: Weights, kind: str) -> None:
    """A folder may hold the checkpoints of several models, and the config.json of just one."""
    own = {"_model_class": kind, "in_channels": input_channels(w / "encoder")}
    own["classes"] = len(w["segmentation_head.0.weight"])
    other = [name for name, value in own.items() if argument(w, name, value) != value]
    if argument(w, "_model_class") in _CLASSES and other:
        warn(
            f"The config.json beside the checkpoint isn't followed, as its {listing(other)} is "
            "another model's."
        )
        checkpoint_of(w).metadata = {**checkpoint_of(w).metadata, "config": {}}


def decoder_eps(w: Weights, given: float | None) -> float | None:
    """The epsilon of a UNet decoder's norms. One that its keys would misrepresent is refused."""
    name = "decoder_use_norm" if "decoder_use_norm" in _config(w) else "decoder_use_batchnorm"
    norm = argument(w, name)
    norm = norm if isinstance(norm, dict) else {"type": norm}
    kind = str(norm.get("type")).lower()
    uses_the_batch = kind == "batchnorm" and not norm.get("track_running_stats", True)
    if kind in ("inplace", "layernorm") or uses_the_batch:
        raise _unfollowed([name])
    return norm.get("eps") if given is None else given


def _config(w: Weights) -> dict[str, Any]:
    config = checkpoint_of(w).metadata.get("config")
    return config if isinstance(config, dict) else {}


def _unfollowed(names: list[str]) -> TrtDslError:
    return TrtDslError(
        f"The model's config.json sets {listing(names)} in a way that trtdsl doesn't follow. Load "
        "the model with its package's from_pretrained, and use trtdsl.from_torch."
    )
