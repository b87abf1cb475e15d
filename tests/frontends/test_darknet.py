"""Darknet's files, against OpenCV 4's reader."""

import random
import shutil
import struct
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image
from ultralytics.utils import ASSETS

from examples import darknet_boxes
from tests.support.checks import as_built, assert_close, through_source
from trtdsl import TrtDslError, TrtDslWarning, models
from trtdsl.frontends.darknet import _survey
from trtdsl.frontends.darknet.cfg import read_cfg
from trtdsl.vision import Predictor
from weights.classic_unet import ClassicUNet

TEXT = Path(__file__).with_name("every_layer.cfg").read_text()
NEW_HEADER, OLD_HEADER = struct.pack("<3iq", 0, 2, 5, 64), struct.pack("<4i", 0, 1, 0, 64)
OPENCVS_EPS = 1e-6
BEST_BOX = [167.1, 7.5, 299.4, 320]
"""OpenCV's, for Yolo-Fastest on `zidane()`, cut to the picture."""


def write_weights(cfg, header=NEW_HEADER):
    net, *sections = read_cfg(cfg)
    rng, parts = np.random.default_rng(0), []
    for key, shape in _survey(sections, net, (1, 3, 64, 64))[0].items():
        if key.endswith(("running_var", "bn.weight")):
            parts.append(rng.uniform(0.6, 1.2, shape))
        else:
            parts.append(rng.normal(0, np.prod(shape[1:]) ** -0.5 if shape[1:] else 0.3, shape))
    numbers = b"".join(part.astype("<f4").tobytes() for part in parts)
    cfg.with_suffix(".weights").write_bytes(header + numbers)
    return cfg.with_suffix(".weights")


@pytest.fixture
def cfg(tmp_path):
    (path := tmp_path / "mine.cfg").write_text(TEXT)
    write_weights(path)
    return path


def image(*size):
    return np.random.default_rng(1).random((1, 3, *size), np.float32)


def assert_like_opencvs(predictions, cfg, x):
    """OpenCV's rows go by cell and then anchor, with boxes from 0 to 1 and weak scores zeroed."""
    net = cv2.dnn.readNetFromDarknet(str(cfg), str(cfg.with_suffix(".weights")))
    net.setInput(x)
    heads = net.forward(net.getUnconnectedOutLayersNames())
    count = len(next(s for s in read_cfg(cfg) if s.kind == "yolo").ints("mask"))
    rows = [h.reshape(-1, count, h.shape[1]).swapaxes(0, 1).reshape(h.shape) for h in heads]
    theirs, (ours,) = np.concatenate(rows), predictions
    assert_close(ours[:, :2], theirs[:, :2] * np.float32(x.shape[:1:-1]), 1e-5)
    assert_close(ours[:, 2:4], theirs[:, 2:4] * np.float32(x.shape[:1:-1]), 1e-4)
    assert_close(ours[:, 4], theirs[:, 4], 1e-4)
    strong = theirs[:, 5:] > 0
    assert strong.any()
    assert_close((ours[:, 5:] * ours[:, 4:5])[strong], theirs[:, 5:][strong], 1e-4)


@pytest.mark.parametrize("header", [NEW_HEADER, OLD_HEADER], ids=["new", "old"])
@pytest.mark.parametrize("size", [(64, 96), (40, 24)])
def test_every_layer(cfg, header, size):
    net, x = models.load(write_weights(cfg, header), eps=OPENCVS_EPS), image(*size)
    assert_like_opencvs(net.evaluate(x), cfg, x)


def test_it_is_an_ordinary_network(cfg, tmp_path):
    net, x = models.load(cfg), image(64, 96)
    for other in (as_built(net), as_built(net, x.shape), through_source(net, tmp_path)):
        assert_close(other.evaluate(x), net.evaluate(x))
    assert list(net.build_engine().outputs) == ["predictions"]
    assert list(models.yolo(cfg, part="head").outputs) == ["layer13", "layer18"]
    with pytest.raises(TrtDslError, match="no option 'end2end'"):
        models.yolo(cfg, end2end=True)


def test_a_pytorch_file_may_be_called_weights_too(tmp_path):
    torch.save(ClassicUNet(width=4, depth=1).state_dict(), tmp_path / "unet.weights")
    assert list(models.load(tmp_path / "unet.weights").outputs) == ["logits"]


@pytest.mark.gpu
def test_on_the_gpu(cfg):
    """Against the reference, which other tests hold to OpenCV 4. OpenCV 5 can't read Darknet."""
    net, x = models.load(cfg), image(64, 96)
    assert_close(net.build_engine(None, "fp32", tf32=False)(x), net.evaluate(x), 1e-4)


def test_darknets_epsilon_dilation_and_pooling_of_odd_maps(tmp_path):
    """Against PyTorch, as OpenCV has another epsilon."""
    (cfg := tmp_path / "a.cfg").write_text(
        "[net]\nwidth=7\nheight=7\nchannels=1\n"
        "[conv]\nbatch_normalize=1\nfilters=6\nsize=3\npad=1\ndilation=2\nactivation=linear\n"
        "[max]\nsize=4\nstride=1\n[yolo]\nanchors=1,1\nclasses=1\n"
    )
    weight, x = torch.randn(6, 1, 3, 3), torch.randn(1, 1, 7, 9)
    norm = torch.tensor([-90, 1, 0, 1e-5]).repeat_interleave(6)
    numbers = torch.cat([norm, weight.flatten()]).numpy().tobytes()
    cfg.with_suffix(".weights").write_bytes(NEW_HEADER + numbers)
    y = F.conv2d(x, weight, padding=2, dilation=2) / 2e-5**0.5 - 90
    wanted = F.max_pool2d(F.pad(y, (1, 2, 1, 2), value=-torch.inf), 4, 1)
    assert_close(models.load(cfg, part="head").evaluate(x), wanted)


@pytest.mark.parametrize("name", ["yolov3-tiny", "yolov4-tiny", "yolov3", "yolov4"])
def test_the_stock_files(checkpoints, tmp_path, name):
    cfg = Path(shutil.copyfile(checkpoints / f"darknet/{name}.cfg", tmp_path / f"{name}.cfg"))
    net, x = models.load(write_weights(cfg), eps=OPENCVS_EPS), image(96, 128)
    assert_like_opencvs(net.evaluate(x), cfg, x)


def zidane():
    photo = Image.open(ASSETS / "zidane.jpg")
    return np.asarray(photo.resize((320, 320), Image.Resampling.BILINEAR))


def test_a_trained_model(checkpoints):
    cfg, pixels = checkpoints / "darknet/yolo-fastest-1.1.cfg", zidane()
    x = np.ascontiguousarray(pixels.transpose(2, 0, 1)[None] / np.float32(255))
    assert_like_opencvs(models.load(cfg, eps=OPENCVS_EPS).evaluate(x), cfg, x)
    found = Predictor(models.load(cfg), reference=True)(pixels)[0]
    assert (found.name, round(found.score, 3)) == ("person", 0.968)
    np.testing.assert_allclose(found.box, BEST_BOX, atol=0.1)


@pytest.mark.gpu
def test_a_trained_model_on_the_gpu(checkpoints):
    found = Predictor(models.load(checkpoints / "darknet/yolo-fastest-1.1.weights"))(zidane())[0]
    assert (found.name, found.score) == ("person", pytest.approx(0.968, abs=0.01))
    np.testing.assert_allclose(found.box, BEST_BOX, atol=1)


def test_every_box_of_a_photo_is_opencvs(checkpoints, tmp_path, capsys):
    weights = checkpoints / "darknet/yolo-fastest-1.1.weights"
    detector = cv2.dnn.DetectionModel(str(weights), str(weights.with_suffix(".cfg")))
    detector.setInputParams(1 / 255, (320, 320), swapRB=True)
    cv2.imwrite(photo := str(tmp_path / "bus.png"), pixels := cv2.imread(str(ASSETS / "bus.jpg")))
    labels, scores, boxes = detector.detect(pixels, 0.25, 0.45)
    order, names = np.argsort(-scores), weights.with_name("coco.names").read_text().splitlines()
    boxes[:, 2:] += boxes[:, :2]

    darknet_boxes.main(str(weights), photo, str(tmp_path / "boxes.jpg"), "--cpu")
    rows = np.array([line.split() for line in capsys.readouterr().out.splitlines()])
    assert list(rows[:, 0]) == [names[label] for label in labels[order]]
    np.testing.assert_allclose(rows[:, 1].astype(float), scores[order], atol=0.01)
    np.testing.assert_allclose(rows[:, 2:].astype(int), boxes[order], atol=3)  # it cuts to pixels


def test_the_example_prints_and_draws_the_boxes(cfg, tmp_path, capsys):
    x = (image(64, 96) * 255).round()
    Image.fromarray(x[0].transpose(1, 2, 0).astype(np.uint8)).save(photo := tmp_path / "a.png")
    (tmp_path / "mine.names").write_text("cat\ndog\n")
    net = cv2.dnn.readNetFromDarknet(str(cfg), str(weights := cfg.with_suffix(".weights")))
    net.setInput(x / 255)
    scores = np.concatenate(net.forward(net.getUnconnectedOutLayersNames()))[:, 5:].max(0)

    darknet_boxes.main(str(weights), str(photo), str(tmp_path / "boxes.png"), "--cpu")
    name, score, *_ = capsys.readouterr().out.split()
    assert (name, float(score)) == (
        ["cat", "dog"][scores.argmax()],
        pytest.approx(scores.max(), abs=1e-3),
    )
    assert Image.open(tmp_path / "boxes.png").size == (96, 64)


def test_a_frame_is_stretched_unless_the_cfg_asks_for_a_letterbox(cfg):
    frame = np.random.default_rng(0).integers(0, 256, (32, 192, 3), np.uint8)
    pixels = torch.from_numpy(frame).permute(2, 0, 1)[None] / 255
    stretched = F.interpolate(pixels, (64, 96), mode="bilinear")
    boxed = F.pad(F.interpolate(pixels, (16, 96), mode="bilinear"), (0, 0, 24, 24), value=0.5)
    for option, x, gain, margin in (("", stretched, (0.5, 2), 0), ("letter_box=1", boxed, 0.5, 24)):
        cfg.write_text(TEXT.replace("[net]", f"[net]\n{option}"))
        (rows,) = (net := models.load(cfg)).evaluate(x.numpy())
        scores = rows[:, 4] * rows[:, 5:].max(1)
        best = rows[scores.argmax()]
        corners = np.stack([best[:2] - best[2:4] / 2, best[:2] + best[2:4] / 2])
        found = Predictor(net, reference=True)(frame)[0]
        assert found.score == pytest.approx(scores.max(), 1e-4)
        wanted = ((corners - (0, margin)) / gain).clip(0, (192, 32))
        np.testing.assert_allclose(found.box, wanted.ravel(), atol=0.01)


def test_the_other_files_are_found(cfg, tmp_path):
    x, weights = image(64, 96), cfg.with_suffix(".weights")
    wanted = models.load(cfg).evaluate(x)
    (tmp_path / "obj.names").write_bytes("\ufeffstreet sign\r\ncafé\r\n\r\n".encode())
    (tmp_path / "other.names").write_text("a\nb\nc\n")
    (tmp_path / "other.cfg").write_text("[net]")
    weights = weights.rename(tmp_path / "mine_best.weights")
    for source in (cfg, weights, str(weights), (cfg, weights), [weights, cfg]):
        net = models.load(source)
        assert net.metadata["names"] == ["street sign", "café"]
        assert_close(net.evaluate(x), wanted, 0)

    shutil.copy(weights, tmp_path / "mine_last.weights")
    with pytest.raises(TrtDslError, match=r"'mine_best.weights', 'mine_last.weights'. Give both"):
        models.load(cfg)
    (tmp_path / "obj.names").unlink()
    with pytest.warns(TrtDslWarning, match="2 classes have no names.*other.names has 3"):
        models.load(weights)
    (tmp_path / "other.names").write_text("")
    with pytest.warns(TrtDslWarning, match="other.names has 0"):
        models.load(weights)


def test_the_commands_take_them(cfg, cli):
    assert "layer17.conv" in cli("summary", cfg.with_suffix(".weights"))
    elsewhere = cfg.with_suffix(".weights").rename(cfg.with_name("trained.weights"))
    assert "Wrote mine.engine" in cli("build", cfg, "--weights", elsewhere, "--shape", "1x3x64x64")
    cli("build", elsewhere.rename(cfg.with_suffix(".weights")), "--output", cfg, status=1)
    assert cfg.read_text() == TEXT


def test_a_cfg_as_people_save_it(cfg):
    x = image(64, 96)
    wanted = models.load(cfg).evaluate(x)
    typed = TEXT.replace("=", " = ").replace("mish", "mish  # or leaky").replace("\n", "\t\r\n")
    for encoding in ("utf-8-sig", "utf-16"):
        cfg.write_bytes(f"; my notes\r\n{typed}".encode(encoding))
        assert_close(models.load(cfg).evaluate(x), wanted, 0)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("filters=12", "filters=16", r"holds 2,688 numbers, but .*mine.cfg calls for 3,180"),
        ("filters=12", "filters=60000", "calls for"),
        ("filters=12", "filters=1e9", "up to 65,536"),
        ("filters=12", "filters=12\nfilters=16", "both '12' and '16'"),
        ("filters=12", "filters 12", r"line 41: 'filters 12'"),
        ("classes=2", "classes=3", "need filters=16 in the layer before, not 14"),
        ("scale_x_y=1.2", "scale_x_y=1,2", "one number"),
        ("mask=2,3", "mask=2,4", "each number in mask"),
        ("[dropout]", "[reorg]", r"\[reorg\] at line 28: trtdsl reads only"),
        ("size=5\npad=1", "size=5\npad=1\nantialiasing=1", "have antialiasing"),
        ("activation=relu", "activation=selu", "'selu' is none of"),
        ("from=4", "from=9", "no map before layer 7"),
        ("from=4", "from=0", "different sizes"),
        ("layers=-1,7", "layers=-1,8", r"(?s)cat.*mine.cfg:\d+: \[route\]"),
        ("width=96", "", "width is missing"),
        ("[net]", "[metadata]", r"start with \[net\]"),
    ],
)
def test_a_bad_cfg(cfg, old, new, message):
    cfg.write_text(TEXT.replace(old, new))
    with pytest.raises(TrtDslError, match=message):
        models.load(cfg)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data[:-6], "and some bytes, but"),
        (lambda data: data + bytes(4), "holds 2,689 numbers"),
        (lambda data: b"", "no Darknet header"),
        (lambda data: b"<!DOCTYPE html><html>", "a web page"),
        (lambda data: data[:-4] + struct.pack("<f", np.nan), "'layer17.conv.weight'.*NaN"),
    ],
)
def test_bad_weights(cfg, damage, message):
    weights = cfg.with_suffix(".weights")
    weights.write_bytes(damage(weights.read_bytes()))
    with pytest.raises(TrtDslError, match=message):
        models.load(weights)


def test_weights_damaged_at_random_give_finite_weights_or_a_refusal(cfg):
    rng, weights, outcomes = random.Random(0), cfg.with_suffix(".weights"), set()
    whole = weights.read_bytes()
    for _ in range(60):
        start, length = rng.randrange(rng.choice([24, len(whole)])), rng.choice([1, 4, 64])
        filling = rng.choice([b"", rng.randbytes(length), b"\xff" * length, bytes(2 * length)])
        weights.write_bytes(whole[:start] + filling + whole[start + length :])
        try:
            layers = models.load(cfg).find(kind="conv2d")
        except TrtDslError:
            outcomes.add("refused")
        else:
            outcomes.add(all(np.isfinite(x.arguments["weight"]).all() for x in layers))
    assert outcomes == {True, "refused"}


def test_a_huge_weights_file_is_refused_unread(cfg):
    with cfg.with_suffix(".weights").open("r+b") as file:
        file.truncate(2**32 + 20)
    with pytest.raises(TrtDslError, match=r"holds 1,073,741,824 numbers, but .* calls for 2,688"):
        models.load(cfg)


def test_damage_at_random_gives_a_network_or_a_refusal(cfg):
    rng, weights, outcomes = random.Random(0), cfg.with_suffix(".weights"), set()
    values = ["0", "-1", "1", "2", "3", "7", "-40", "65536", "0.5", "", "nan", "1,2", "x"]
    whole = weights.read_bytes()
    for turn in range(180):
        lines, data = TEXT.splitlines(), bytearray(whole)
        line, how = rng.randrange(len(lines)), turn % 6
        if how == 0:
            data[rng.randrange(64)] = rng.randrange(256)
        elif how == 1:
            lines[line] = rng.choice(lines)
        elif how == 2:
            del lines[line : line + rng.choice([1, 8, 100])]
        else:
            lines[line] = f"{lines[line].partition('=')[0]}={rng.choice(values)}"
        cfg.write_text("\n".join(lines))
        weights.write_bytes(data)
        try:
            outcomes.add(type(models.load(cfg)).__name__)
        except TrtDslError:
            outcomes.add("refused")
    assert outcomes == {"Network", "refused"}
