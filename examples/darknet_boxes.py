"""From a Darknet model to the boxes in a photo, printed and drawn.

python -m examples.darknet_boxes yolov4.weights street.jpg boxes.jpg [--cpu]

The .cfg and the .names file are found beside the weights. --cpu runs on PyTorch, with no engine.
"""

import sys

import trtdsl
from trtdsl.vision import Predictor


def main(weights: str, photo: str, drawing: str, *flags: str) -> None:
    detect = Predictor(trtdsl.models.load(weights), reference="--cpu" in flags)
    result = detect(photo)
    for found in result:
        print(f"{found.name} {found.score:.3f}", *(round(side) for side in found.box))
    result.draw().save(drawing)


if __name__ == "__main__":
    main(*sys.argv[1:])
