"""Engines to and from Ultralytics, against its own code.

It runs plans only on classic TensorRT, as in test_ultralytics_classic.py. Here its two methods that
call TensorRT are replaced, and the rest is its own: reading the file, preparing frames, and NMS.
"""

import json
import re

import numpy as np
import pytest

from tests.support.their_yolo import FRAME, SIZE, assert_same, predicted, saved, their_result
from trtdsl import (
    Network,
    Range,
    TrtDslError,
    TrtDslWarning,
    export_ultralytics,
    load_engine,
    models,
    ops,
)
from trtdsl.deploy.ultralytics import for_ultralytics
from trtdsl.vision import Predictor, for_frames

pytestmark = pytest.mark.filterwarnings("ignore:Ultralytics can't load a plan of TensorRT-RTX")


@pytest.fixture
def running_with(monkeypatch):
    from ultralytics.nn.backends.tensorrt import TensorRTBackend

    def use(run):
        def load_model(self, path):
            self.apply_metadata(self.engine_header(path)[1])
            self.model = None

        def forward(self, images):
            results = run(images=images)
            return [results[k] for k in sorted(results)] if isinstance(results, dict) else [results]

        monkeypatch.setattr(TensorRTBackend, "load_model", load_model)
        monkeypatch.setattr(TensorRTBackend, "forward", forward)

    return use


@pytest.mark.parametrize(
    "name",
    ["yolov8n-seg", "yolo26n"]
    + [pytest.param(f"yolov8n{n}", marks=pytest.mark.slow) for n in ("", "-pose", "-obb", "-cls")],
)
def test_it_predicts_as_from_the_checkpoint(name, running_with, tmp_path):
    net = models.yolo(checkpoint := saved(name, tmp_path))
    path = export_ultralytics(net, tmp_path / "best.engine")
    engine = load_engine(path)
    assert {name: x.shape for name, x in engine.inputs.items()} == {"images": (1, 3, SIZE, SIZE)}
    assert Predictor(engine).preprocessing == Predictor(net).preprocessing
    running_with(for_ultralytics(net).evaluate)
    assert_same(predicted(path, device="cpu"), their_result(checkpoint))


@pytest.mark.gpu
def test_on_the_gpu(running_with, tmp_path):
    checkpoint = saved("yolov8n", tmp_path)
    engine = models.yolo(checkpoint).build_engine(
        (1, 3, SIZE, SIZE), "fp32", tf32=False, verify=False, optimization_level=0
    )
    path, wanted = export_ultralytics(engine, tmp_path / "best.engine"), their_result(checkpoint)
    running_with(load_engine(path))
    assert_same(predicted(path, device=0), wanted, 0.1)


def tiny(head="cells", shape=("n", 3, "32*h", "32*w")):
    """A detector of two classes, with a candidate for each cell."""
    net, rng = Network(), np.random.default_rng(0)
    weights = rng.normal(size=(6 + (head == "anchors"), 3, 32, 32)) / 20
    y = ops.conv2d(net.input("image", shape), weights, stride=32).flatten(2).sigmoid()
    y = ops.cat([y[:, :4] * 64, y[:, 4:]], dim=1)
    net.output("predictions", y.transpose(1, 2) if head == "anchors" else y)
    net.metadata = {"task": "detect", "head": head, "classes": 2, "size": [64, 64], "stride": 32}
    return net


def test_rows_of_anchors_at_any_size(running_with, tmp_path):
    net = tiny("anchors")
    with pytest.warns(TrtDslWarning, match="pip install tensorrt"):
        path = export_ultralytics(net.build_engine(precision="fp32"), tmp_path / "a.engine")
    (x,) = (engine := load_engine(path)).inputs.values()
    assert (engine.precision, x.shape, x.ranges[0].max[0]) == ("fp32", (-1, 3, -1, -1), 8)
    running_with(for_ultralytics(net).evaluate)
    found = predicted(path, device="cpu", imgsz=64, iou=0.45).boxes
    wanted = Predictor(net, reference=True, size=64, score_threshold=0.001)(FRAME)
    assert len(found) > 0
    np.testing.assert_allclose(found.xyxy, [item.box for item in wanted], atol=0.5)
    np.testing.assert_allclose(found.conf, [item.score for item in wanted], atol=0.01)


def test_what_it_cannot_take_is_refused(tmp_path):
    net, fixed = tiny(), (1, 3, 64, 64)
    net.build_engine(fixed).save(tmp_path / "plain.engine")
    for model, name, message in [
        (net, "a.plan", "by its suffix"),
        (for_frames(net), "a.engine", "prepares frames itself"),
        (load_engine(tmp_path / "plain.engine"), "a.engine", "Give the network"),
        (net.build_engine(Range(fixed, fixed, (4, 3, 64, 64))), "a.engine", "one fixed shape"),
    ]:
        with pytest.raises(TrtDslError, match=message):
            export_ultralytics(model, tmp_path / name)
    assert [path.name for path in tmp_path.iterdir()] == ["plain.engine"]


@pytest.mark.parametrize(
    ("name", "options", "head"),
    [
        ("yolov8n-pose", {}, "cells"),
        ("yolov8n", {"nms": True, "conf": 0.001}, "end2end"),
        ("yolov8n-cls", {}, None),
    ],
)
def test_the_notes_of_its_exporter(name, options, head, tmp_path):
    path, _ = their_export(name, options, tiny().build_engine().plan, tmp_path)
    metadata = load_engine(path).metadata
    assert (metadata.get("head"), metadata["classes"], metadata["size"]) == (head, 7, [SIZE] * 2)
    assert metadata["names"]["6"] == "né 6"
    assert metadata.get("kpt_shape") == ([17, 3] if "pose" in name else None)


def their_export(name, options, plan, folder):
    """A plan behind the notes that its exporter makes, which are the same for every format."""
    from ultralytics import YOLO
    from ultralytics.engine.exporter import Exporter

    checkpoint = saved(name, folder)
    exporter = Exporter(
        overrides={"format": "torchscript", "imgsz": SIZE, "device": "cpu"} | options
    )
    exporter.export_torchscript = lambda: str(checkpoint)
    exporter(model=YOLO(checkpoint).model)
    notes = json.dumps(exporter.metadata).encode()
    (path := folder / "theirs.engine").write_bytes(len(notes).to_bytes(4, "little") + notes + plan)
    return path, checkpoint


@pytest.mark.gpu
@pytest.mark.filterwarnings("ignore:More boxes passed")
def test_a_predictor_on_its_export(tmp_path, monkeypatch):
    net = for_ultralytics(models.yolo(saved("yolov8n", tmp_path)))
    plan = net.build_engine((1, 3, SIZE, SIZE), "fp32", tf32=False, verify=False).plan
    path, checkpoint = their_export("yolov8n", {}, plan, tmp_path)
    with monkeypatch.context() as foreign:
        foreign.setattr("trtdsl.program.description._NAME", re.compile(b"as in another tool's"))
        engine = load_engine(path)
    found = Predictor(engine, score_threshold=0.001, verify=False)(FRAME)
    best = their_result(checkpoint).boxes[0]
    item = min(found, key=lambda item: np.abs(best.xyxy[0].numpy() - item.box).max())
    np.testing.assert_allclose(item.box, best.xyxy[0], atol=2)
    assert (item.name, item.score) == (
        f"né {int(best.cls)}",
        pytest.approx(float(best.conf), abs=0.03),
    )
