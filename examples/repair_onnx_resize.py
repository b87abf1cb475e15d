"""Repair a UNet that was trained with align_corners=True, which ONNX's old Upsample can't express.

python -m examples.repair_onnx_resize MODEL.onnx OUTPUT.engine
"""

import sys

import trtdsl


def repaired(path: str) -> trtdsl.Network:
    net = trtdsl.from_onnx(path)
    resizes = net.find(kind="resize")
    for layer in resizes:
        print(f"{layer.name}: {layer.arguments['mode']}, {layer.arguments['coordinates']}")
    return net.update(resizes, coordinates="align_corners")


if __name__ == "__main__":
    model, output = sys.argv[1:]
    repaired(model).build_engine().save(output)
