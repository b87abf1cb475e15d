"""Scientific images and volumes, with their own values and geometry."""

from trtdsl.volumes.nnunet.predictor import NnUNetPredictor

__all__ = ["NnUNetPredictor"]
