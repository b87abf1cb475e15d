"""Run a model on a folder of images, on every GPU of a Ray cluster. It needs the extra "ray".

python -m examples.ray_folder MODEL FOLDER OUTPUT [--cpu]
"""

import argparse
import io
import json
from typing import Any

import ray

import trtdsl
from trtdsl.vision import Predictor, for_frames

ENDINGS = ["bmp", "heic", "jpeg", "jpg", "png", "tif", "tiff", "webp"]


class Worker:
    """Ray gives each its own GPU, and a pickled copy of the model."""

    def __init__(self, model: trtdsl.Engine | trtdsl.Network) -> None:
        self.predictor = Predictor(model, reference=isinstance(model, trtdsl.Network))

    def __call__(self, row: dict[str, Any]) -> dict[str, Any]:
        try:
            result = self.predictor(io.BytesIO(row["bytes"])).to_dict()
        except trtdsl.TrtDslError as error:
            return {"path": row["path"], "result": "", "error": str(error)}
        return {"path": row["path"], "result": json.dumps(result), "error": ""}


def predict(net: trtdsl.Network, folder: str, on_gpu: bool = True) -> ray.data.Dataset:
    """A row for each image. The engine is built once, here: TensorRT-RTX needs no GPU for that."""
    if not (workers := int(ray.cluster_resources().get("GPU", 0)) if on_gpu else 1):
        raise SystemExit("The cluster has no GPU. --cpu runs the PyTorch reference instead.")
    model = for_frames(net).build_engine() if on_gpu else net
    return ray.data.read_binary_files(folder, include_paths=True, file_extensions=ENDINGS).map(
        Worker,
        fn_constructor_args=(model,),
        num_gpus=int(on_gpu),
        compute=ray.data.ActorPoolStrategy(size=workers),
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("model", "folder", "output"):
        parser.add_argument(name)
    parser.add_argument("--cpu", action="store_true")
    options = parser.parse_args()
    ray.init()
    rows = predict(trtdsl.models.load(options.model), options.folder, not options.cpu)
    rows.write_json(options.output)
