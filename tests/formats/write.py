"""Writes a small file of each current format: python -m tests.formats.write

Run it when a format's version goes up. The files of released versions stay as they are.
Use TensorRT-RTX 1.7: tests need a plan and a bundle of another release than 1.6.
"""

import pickle
from pathlib import Path

import torch

import trtdsl
from tests.engine.test_long_descriptions import names
from tests.ops.test_kernel import cube
from tests.support.checks import network
from tests.support.randomise import randomise
from trtdsl.program import description, stages
from trtdsl.weights.container import VERSIONS
from weights.classic_unet import ClassicUNet

FOLDER = Path(__file__).parent
IMAGE = torch.linspace(0, 1, 99).reshape(1, 1, 9, 11).cos()
SHAPES = trtdsl.Range((1, 1, 2, 2), (1, 1, 8, 8), (2, 1, 16, 16))


def write_plan(path):
    """With more metadata than a network's name holds."""
    net = trtdsl.Network()
    net.output("logits", net.input("image", ("n", 1, "h", "w")) * 2)
    net.metadata = {"names": ["no", "yes"], "notes": names(1000)}
    net.build_engine(SHAPES, verify=False).save(path)


def write_stages():
    net = network(lambda x: cube(x + 1), (4,))
    net.build_engine(verify=False).save(FOLDER / f"stages-{stages.VERSION}.trtdsl")


def main():
    write_stages()
    model = randomise(ClassicUNet(1, 2, 2, 1), IMAGE)
    model.up1.up.align_corners = False
    facts = {"model": model, "names": ["no", "yes"], "expected": model(IMAGE).detach().flatten()}
    weights = trtdsl.load_weights(facts)
    weights.save(FOLDER / f"weights-{VERSIONS['weights']}.safetensors")
    net = trtdsl.models.unet(weights)
    net.save(FOLDER / f"network-{VERSIONS['network']}.safetensors")
    write_plan(FOLDER / f"engine-{description.VERSION}.engine")
    engine = net.build_engine(SHAPES, verify=False)
    engine.specialize(IMAGE.shape)
    engine.save(FOLDER / f"bundle-{VERSIONS['bundle']}.trtdsl")
    (FOLDER / "engine-2.pickle").write_bytes(pickle.dumps(engine, 4))


if __name__ == "__main__":
    main()
