"""Images in, masks and boxes out."""

from trtdsl.vision.frames import for_frames
from trtdsl.vision.images import read_image
from trtdsl.vision.predictor import Predictor
from trtdsl.vision.results import Classification, Detection, Detections, Picture, Segmentation
from trtdsl.vision.tiles import run_tiled

__all__ = [
    "Classification",
    "Detection",
    "Detections",
    "Picture",
    "Predictor",
    "Segmentation",
    "for_frames",
    "read_image",
    "run_tiled",
]
