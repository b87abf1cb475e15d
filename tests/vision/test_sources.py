"""Whatever a frame comes from, the model sees the same picture, and results keep their order."""

import functools
import http.server
import json
import pickle
import threading

import cv2
import numpy as np
import psutil
import pytest
import torch
import torch.nn.functional as F
from PIL import Image, ImageOps

from tests.support.checks import network
from tests.support.emulator import emulating
from tests.support.videos import read_video, write_video
from trtdsl import Range, TrtDslError, TrtDslWarning
from trtdsl.cli import predict_video
from trtdsl.vision import Predictor, for_frames
from trtdsl.vision.preparing import rows_read
from trtdsl.vision.recipe import Recipe
from trtdsl.vision.sources import video

ROWS, COLUMNS = np.indices((48, 64))
SMOOTH = np.stack([ROWS * 4 + 20, COLUMNS * 3 + 30, 220 - ROWS - COLUMNS], 2).astype(np.uint8)
FRAMES = [SMOOTH + np.uint8(8 * n) for n in range(4)]
MIRROR = network(lambda x: x * 1.0, ("n", 3, "h", "w"))
"""As an image task, its result is what it was given."""


@pytest.fixture(params=["emulated", pytest.param("gpu", marks=pytest.mark.gpu)])
def mirror(request):
    if request.param == "gpu":
        yield functools.partial(Predictor, mirror_engine(), task="image")
    else:
        with emulating():
            yield functools.partial(Predictor, MIRROR, task="image", reference=True)


@functools.cache
def mirror_engine():
    return MIRROR.build_engine(None, "fp32", specialize=False)


def open_files():
    return [file.path for file in psutil.Process().open_files()]


def distance(a, b):
    assert a.shape == b.shape
    return abs(a.astype(int) - b).mean()


def test_arrays_in_each_layout(mirror):
    grey = SMOOTH[..., 0]
    i420 = cv2.cvtColor(SMOOTH, cv2.COLOR_RGB2YUV_I420)
    nv12 = np.r_[i420[:48], i420[48:].reshape(2, -1).T.reshape(24, 64)]
    for options, given, wanted in [
        ({}, SMOOTH, SMOOTH),
        ({}, SMOOTH[::2, ::-1, ::-1], SMOOTH[::2, ::-1, ::-1]),
        ({}, grey, grey[..., None].repeat(3, 2)),
        ({"bgr": True}, torch.from_numpy(SMOOTH), SMOOTH[..., ::-1]),
        ({"bgr": True}, np.dstack([SMOOTH, np.full_like(grey, 255)]), SMOOTH[..., ::-1]),
        ({"bgr": True}, Image.fromarray(SMOOTH), SMOOTH),
        ({"nv12": "bt601"}, nv12, cv2.cvtColor(nv12, cv2.COLOR_YUV2RGB_NV12)),
    ]:
        result = mirror(**options)(given)
        assert distance(result.pixels, wanted) <= 0.2 * ("nv12" in options)
        assert np.array_equal(pickle.loads(pickle.dumps(result)).image, result.pixels)
    with pytest.raises(TrtDslError, match=r"height \* 3 / 2"):
        mirror(nv12="bt709")(SMOOTH)


@pytest.mark.gpu
def test_frames_on_the_gpu():
    import cupy

    predict, x = Predictor(mirror_engine(), task="image"), torch.from_numpy(SMOOTH).cuda()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(50_000_000)
        assert np.array_equal(predict(x + 1).pixels, SMOOTH + 1)
    for given in (x, x[1:], x[:, 3:], x.permute(2, 0, 1).contiguous().permute(1, 2, 0)):
        for result in (predict(given), predict(cupy.asarray(given))):
            assert np.array_equal(result.pixels, given.cpu())
            assert np.array_equal(result.image, given.cpu())


@pytest.mark.parametrize("step", [2, 3, 4, 5])
def test_only_the_rows_that_a_resize_reads_are_needed(mirror, step):
    frames = np.random.default_rng(step).integers(0, 256, (2, 12 * step, 50, 3), np.uint8)
    predict, rows = (
        mirror(size=(12, 16)),
        rows_read((12 * step, 50), Recipe(size=(12, 16)), "stretch"),
    )
    assert (rows is None) == (step == 2)
    first, length, _ = rows or (0, 2, 2)
    is_read = (np.arange(12 * step) - first) % step < length
    for frame in frames:
        x = F.interpolate(torch.tensor(frame).movedim(2, 0)[None] * 1.0, (12, 16), mode="bilinear")
        wanted = F.interpolate(x, frame.shape[:2], mode="bilinear")[0].movedim(0, 2).numpy()
        assert abs(predict(frame * is_read[:, None, None]).pixels - wanted).max() < 0.6


@pytest.mark.gpu
def test_memory_that_is_used_again_holds_the_right_picture(tmp_path):
    for n in range(300):
        Image.new("RGB", (40 + n % 7 * 9, 64 - n % 5 * 8), (n * 37 % 256, n * 101 % 256, 200)).save(
            tmp_path / f"{n}.jpg"
        )
    results = list(Predictor(mirror_engine(), task="image").stream(tmp_path))
    assert len(results) == 300
    for result in results:
        assert abs(result.pixels - np.asarray(Image.open(result.source), int)).max() <= 4


def test_jpeg_files_are_turned_and_coloured_as_by_pillow(mirror, tmp_path):
    image = Image.fromarray(
        SMOOTH[:45, :61] ^ np.uint8([64, 0, 0]) * (COLUMNS[:45, :61, None] > 29)
    )
    for code in range(1, 9):
        image.getexif()[0x0112] = code
        options = {"subsampling": code % 3, "progressive": code == 4, "exif": image.getexif()}
        image.convert({3: "L", 5: "L", 7: "CMYK"}.get(code, "RGB")).save(
            tmp_path / f"{code}.JPG", **options
        )
    image.save(tmp_path / "9.JPG", keep_rgb=True)
    results = list(mirror().stream(tmp_path))
    assert [x.source for x in results] == [str(tmp_path / f"{n}.JPG") for n in range(1, 10)]
    for result in results:
        wanted = np.asarray(ImageOps.exif_transpose(Image.open(result.source)).convert("RGB"))
        assert np.array_equal(result.image, wanted)
        assert distance(result.pixels, wanted) < 0.7
        assert abs(result.pixels - wanted.astype(int)).max() <= 4


def test_a_damaged_file_in_a_folder_is_named_and_the_rest_go_on(mirror, tmp_path):
    pages = [Image.fromarray(x) for x in FRAMES]
    pages[0].save(tmp_path / "a.png")
    pages[1].save(cut := tmp_path / "b.jpg")
    cut.write_bytes(cut.read_bytes()[:-200])
    pages[2].save(tmp_path / "c.tif", save_all=True, append_images=pages[3:])
    with pytest.warns(TrtDslWarning, match="b.jpg"):
        results = list(mirror().stream(tmp_path))
    assert np.array_equal([x.pixels for x in results], [FRAMES[0], *FRAMES[2:]])
    assert len(list(mirror().stream(tmp_path / "**" / "[ac].*"))) == 3
    listed = mirror().stream(sorted(tmp_path.iterdir()))
    assert np.array_equal(next(listed).pixels, FRAMES[0])
    with pytest.raises(TrtDslError, match=r"b\.jpg"):
        next(listed)
    for source, message in ((tmp_path / "*.gif", "no images"), (tmp_path / "d.mp4", "Can't read")):
        with pytest.raises(TrtDslError, match=message):
            mirror().stream(source)


@pytest.mark.parametrize(
    "options",
    [{}, {"colorspace": "ITU709"}, {"form": "yuvj420p"}, {"form": "yuv444p"}, {"rotation": 90}],
)
def test_a_video(mirror, options, tmp_path):
    path = write_video(tmp_path / "a:b.mp4", FRAMES, [0, 40, 200, 210], **options)
    results = list(mirror().stream(path))
    assert [x.time for x in results] == pytest.approx([0, 0.04, 0.2, 0.21])
    for result, frame in zip(results, FRAMES, strict=True):
        wanted = np.rot90(frame, options.get("rotation", 0) // 90)
        assert max(distance(result.pixels, wanted), distance(result.image, wanted)) < 2.5


def test_a_stream_by_its_url(tmp_path):
    write_video(tmp_path / "a.ts", FRAMES)
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    predict = Predictor(MIRROR, task="image", reference=True)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"127.0.0.1:{server.server_port}"
        results = list(predict.stream(f"http://me:secret@{address}/a.ts?key=secret"))
        with pytest.raises(TrtDslError, match=f"^http://{address}/b.ts can't be read") as caught:
            list(predict.stream(f"http://me:secret@{address}/b.ts"))
        server.shutdown()
    assert [x.source for x in results] == [f"http://{address}/a.ts"] * 4
    assert "secret" not in str(caught.value)


@pytest.mark.parametrize("on_gpu", [False, pytest.param(True, marks=pytest.mark.gpu)])
@pytest.mark.parametrize("framed", [False, True])
def test_a_batch_is_filled_with_what_is_waiting(on_gpu, framed):
    net = network(lambda x: x * 1.0, (3, 3, "h", "w"))
    net = for_frames(net, task="image") if framed else net
    sizes = [(3, n, n, 3) if framed else (3, 3, n, n) for n in (1, 48, 64)]
    model = net.build_engine(Range(*sizes), "fp32") if on_gpu else net
    predict = Predictor(model, reference=not on_gpu, **{} if framed else {"task": "image"})
    frames = [*FRAMES, SMOOTH[:9], *FRAMES]
    for result, frame in zip(predict.stream(frames), frames, strict=True):
        assert np.array_equal(result.pixels, frame)

    answered = threading.Semaphore(0)

    def camera():
        for frame in FRAMES:
            yield frame
            assert answered.acquire(timeout=60)

    assert [answered.release() for _ in predict.stream(camera())] == [None] * 4


def test_the_command_keeps_a_videos_timing(cli, tmp_path):
    MIRROR.save("net.safetensors")
    write_video("clip.mp4", [x[:47, :63] for x in FRAMES], [0, 40, 200, 210], "yuv444p")
    (tmp_path / "bad.mov").write_bytes(b"no video")
    arguments = "predict", "net.safetensors", "--frame", "task=image"
    assert "bad.mov can't be read as a video" in cli(*arguments, "bad.mov", "clip.mp4", status=1)
    assert "4 frames" in cli(*arguments, "*.mp4")
    times, frames = read_video("out/clip.mp4.result.mp4")
    assert times == [0, 40, 200, 210]
    assert distance(frames[3][:47, :63], FRAMES[3][:47, :63]) < 4
    lines = list(map(json.loads, (tmp_path / "out/clip.mp4.jsonl").read_text().splitlines()))
    assert [(x["frame"], x["time"], x["width"]) for x in lines[2:]] == [(2, 0.2, 63), (3, 0.21, 63)]
    (tmp_path / "out/clip.mp4.jsonl").write_text("mine")
    assert "no earlier result" in cli(*arguments, "clip.mp4", status=1)


@pytest.mark.parametrize("stalls", [False, True])
def test_an_interrupted_video_is_playable(stalls, tmp_path, monkeypatch):
    """A source that stalls is still being read when the command ends."""
    has_stalled, has_ended, readers = threading.Event(), threading.Event(), set()

    def planes(picture, planes=video._planes):
        readers.add(threading.current_thread())
        if stalls and picture.time > 0.15:
            has_stalled.set()
            has_ended.wait(60)
        return planes(picture)

    def add(movie, rgb, time, add=predict_video._Movie.add):
        if time > 0.1:
            assert not stalls or has_stalled.wait(60)
            raise KeyboardInterrupt
        add(movie, rgb, time)

    monkeypatch.setattr(video, "_planes", planes)
    monkeypatch.setattr(predict_video._Movie, "add", add)
    predict = Predictor(MIRROR, task="image", reference=True)
    path, inputs = write_video(tmp_path / "a.mp4", FRAMES * 9), predict_video.Inputs()
    with pytest.raises(KeyboardInterrupt):
        predict_video.predict_videos(predict, [path], tmp_path, inputs)
    assert read_video(tmp_path / "a.mp4.result.mp4")[0] == [0, 40, 80]
    assert len((tmp_path / "a.mp4.jsonl").read_text().splitlines()) == 3
    (reader,) = readers
    assert not stalls or str(path) in open_files()
    has_ended.set()
    reader.join(60)
    assert str(path) not in open_files()
