"""Keras's files, against Keras itself."""

import json
import random
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
import torch.nn.functional as F

from tests.frontends import keras_models
from tests.frontends.keras_models import L, keras, model_of, randomised
from tests.passes.test_sink_transposes import inner_transposes
from tests.support.checks import ROOT, as_built, assert_close, run_poisoned, through_source
from trtdsl import TrtDslError, TrtDslWarning, models, ops
from trtdsl.vision import Predictor
from trtdsl.vision.tiles import engine_tile

KERAS_2 = Path(__file__).with_name("keras2")
"""What keras_models.py wrote on TensorFlow 2.15."""
ENDINGS = pytest.mark.parametrize("ending", ["keras", "h5"])
pytestmark = pytest.mark.filterwarnings("ignore:__array__ implementation")
ANY_SIZE = (None, None, 3)


def noise(*shape):
    return np.random.default_rng(1).normal(size=shape).astype(np.float32)


def by_keras(model, *inputs):
    with torch.no_grad(), keras.device("cpu"):
        return model(inputs[0] if len(inputs) == 1 else list(inputs), training=False)


@pytest.fixture
def load(tmp_path):
    def load(model, ending="keras", **options):
        model.save(path := tmp_path / f"model.{ending}")
        return models.load(path, **options)

    return load


@pytest.fixture(scope="module")
def unet(tmp_path_factory):
    model = model_of(keras_models.unet, (21, 27, 3))
    for ending in ("keras", "h5"):
        model.save(path := tmp_path_factory.getbasetemp() / f"odd_unet.{ending}")
    return model, path


@ENDINGS
def test_a_unet_at_odd_sizes(unet, ending, tmp_path):
    model, path = unet
    net, x = models.load(path.with_suffix(f".{ending}")), noise(2, 21, 27, 3) * 255
    assert list(net.outputs) == ["classes"]
    assert inner_transposes(net) == []
    for each in (net, as_built(net, x.shape), through_source(net, tmp_path)):
        assert_close(each.evaluate(x), by_keras(model, x))


@pytest.mark.parametrize("name", ["unet", "resnet_unet", "resnet_fpn"])
def test_a_segmenter_of_any_size(load, name):
    model = model_of(getattr(keras_models, name), ANY_SIZE)
    net, x = load(model), noise(1, 64, 96, 3)
    assert_close(net.evaluate(x), by_keras(model, x))
    built = as_built(net, x.shape, speedups=())
    assert inner_transposes(built) == []
    assert not built.find(kind="pad")
    assert_close(as_built(net).evaluate(x), by_keras(model, x))
    if name == "resnet_fpn":
        assert tuple(net.build_engine(x.shape).outputs.popitem()[1].shape) == (1, 64, 96, 4)


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["unet", "resnet_unet", "resnet_fpn"])
def test_on_the_gpu(load, name):
    model, x = model_of(getattr(keras_models, name), ANY_SIZE), noise(2, 64, 96, 3)
    for shape in (None, x.shape):
        engine = load(model).build_engine(shape, "fp32", tf32=False)
        assert_close(run_poisoned(engine, x), by_keras(model, x), 1e-4)


@ENDINGS
def test_nested_and_shared_layers(load, ending):
    model = model_of(keras_models.tangle, (7, 9, 3), (7, 9, 3))
    inputs = noise(2, 2, 7, 9, 3)
    assert_close(load(model, ending).evaluate(*inputs), by_keras(model, *inputs))


@ENDINGS
def test_the_files_of_keras_2(ending):
    left, right, *wanted = np.load(KERAS_2 / "keras2.npz").values()
    assert_close(models.load(KERAS_2 / f"keras2.{ending}").evaluate(left, right), wanted)


def same(layer, *sizes, **options):
    return layer(*sizes, padding="same", **options)


def windows():
    """Those whose padding depends on the size."""
    for size, stride in ((2, 1), (2, 2), (3, 2), (4, 3), (1, 2), (5, 1)):
        yield same(L.Conv2D, 2, size, strides=stride)
        yield same(L.MaxPooling2D, size, stride)
        yield same(L.AveragePooling2D, size, stride)
        yield same(L.Conv2DTranspose, 2, size, strides=stride)
        yield L.Conv2DTranspose(2, size, strides=stride)
    yield same(L.Conv2DTranspose, 2, 3, strides=2, output_padding=1)
    yield same(L.Conv2DTranspose, 2, 2, dilation_rate=3)
    yield same(L.Conv2D, 4, (2, 3), dilation_rate=(3, 2), groups=2)
    yield same(L.DepthwiseConv2D, 3, strides=2, depth_multiplier=2)
    yield same(L.SeparableConv2D, 3, 3, depth_multiplier=2, activation="selu")
    yield from (L.UpSampling2D((2, 3), interpolation=mode) for mode in ("nearest", "bilinear"))
    yield from (L.Resizing(5, 13, mode) for mode in ("nearest", "bilinear"))


def others():
    activations = "relu6 tanh softsign softplus elu silu mish gelu exponential leaky_relu"
    activations += " hard_sigmoid hard_silu hard_tanh log_softmax"
    yield from map(L.Activation, activations.split())
    yield from (L.ReLU(1.0), L.ReLU(1.0, 0.1), L.ReLU(1.5, 0.2, 0.5), L.ELU(0.5), L.Softmax(1))
    yield from (L.PReLU(), L.PReLU(shared_axes=[1, 2]), L.Dense(3, L.LeakyReLU(0.4)))
    yield from (L.GroupNormalization(2), L.LayerNormalization(), L.BatchNormalization(2))
    yield from (L.Normalization(), L.Normalization(mean=[1, 2, 3, 4], variance=[4, 3, 2, 1]))
    yield from (L.GlobalAveragePooling2D(), L.GlobalMaxPooling2D(keepdims=True), L.Flatten())
    yield from (L.ZeroPadding2D(((0, 1), (2, 3))), L.Cropping2D(((1, 0), (2, 1))))
    yield from (L.Reshape((-1, 2)), L.Permute((3, 1, 2)), L.Rescaling(2.0, -1.0), L.RandomFlip())
    yield L.Conv2D(2, 3, data_format="channels_first")
    yield lambda x: L.Multiply()([x, L.Dense(4)(L.GlobalAveragePooling2D()(x))])
    yield lambda x: L.Average()([x, L.Maximum()([x, -x]), L.Subtract()([x, x * x])])
    yield lambda x: keras.ops.concatenate([x, keras.ops.sigmoid(x)], 2)[:, 1:, ..., ::2]
    yield lambda x: x - keras.ops.mean(x, (1, 2), keepdims=True)
    yield lambda x: L.Conv1D(2, 3, padding="causal")(L.UpSampling1D()(L.Reshape((-1, 4))(x)))
    yield lambda x: same(L.MaxPooling3D)(same(L.Conv3D, 2, 2)(L.Reshape((7, 4, 2, 4))(x)))


@pytest.mark.parametrize(
    ("layers", "shape", "sizes"),
    [
        (windows, (None, None, 4), [(7, 8), (6, 9)]),
        (windows, (7, 8, 4), [(7, 8)]),
        (others, (7, 8, 4), [(7, 8)]),
    ],
)
def test_each_layer(load, layers, shape, sizes):
    model = model_of(lambda x: [layer(x) for layer in layers()], shape)
    for layer in model.layers:
        getattr(layer, "finalize_state", list)()
    net = load(model)
    for x in (noise(2, *size, 4) for size in sizes):
        results, wrong = net.evaluate(x), []
        for (name, ours), theirs in zip(results.items(), by_keras(model, x), strict=True):
            if ours.shape != theirs.shape or not np.allclose(ours, theirs, 1e-4, 1e-5):
                wrong.append(name)
        assert wrong == []


@ENDINGS
def test_a_sequential_classifier(load, ending):
    layers = [L.Conv2D(4, 3), L.MaxPooling2D(), L.Flatten(), L.Dense(5, "softmax")]
    model, x = randomised(keras.Sequential([keras.Input((9, 9, 1)), *layers])), noise(3, 9, 9, 1)
    assert_close(load(model, ending).evaluate(x), by_keras(model, x))


def test_outputs_and_layers_keep_their_names(load):
    def two(x):
        x = L.Conv2D(2, 1, activation="tanh", name="stem")(x)
        return {"mask": L.UpSampling2D(name="up")(x), "edges": x}

    model, x = model_of(two, (4, 4, 3)), noise(1, 4, 4, 3)
    net, wanted = load(model), by_keras(model, x)
    assert_close([net.evaluate(x)[name] for name in wanted], wanted)
    assert len(net.find("up", kind="interpolate")) == 1
    assert_close(net.cut(features="stem").evaluate(x), wanted["edges"])


class Gate(L.Layer):
    def __init__(self, **options):
        super().__init__(**options)
        self.mix = L.Conv2D(3, 1)

    def build(self, shape):
        self.mix.build(shape)
        self.gain = self.add_weight((3,), name="gain")

    def call(self, x):
        return x * keras.ops.sigmoid(self.mix(x)) * self.gain


def squash(x):
    return x / (1 + x * x)


def with_code(x):
    x = L.Lambda(lambda x: x / 4, name="quarter")(x)
    return L.Conv2D(2, 1, activation=squash, name="last")(Gate(name="gate")(x))


@ENDINGS
def test_code_is_refused_by_name_unless_it_is_supplied(load, ending):
    def gate(x, gain, kernel, bias):
        return x * ops.linear(x, kernel[0, 0].T, bias).sigmoid() * gain

    model, x = model_of(with_code, ANY_SIZE), noise(2, 5, 6, 3)
    with pytest.raises(TrtDslError, match=r"'quarter \(Lambda\)', 'gate \(Gate\)'. Supply"):
        load(model, ending)
    supplied = {"quarter": lambda x: x / 4, "Gate": gate}
    with pytest.raises(TrtDslError, match="Conv2D 'last': trtdsl lacks the activation 'squash'"):
        load(model, ending, custom_objects=supplied)
    supplied["squash"] = squash
    for more in ({}, {"Gate": Gate}):
        net = load(model, ending, custom_objects=supplied | more)
        assert_close(net.evaluate(x), by_keras(model, x))
    with pytest.raises(TrtDslError, match=r"'gate' failed.*the 3 weights"):
        load(model, ending, custom_objects=supplied | {"Gate": squash})


@ENDINGS
def test_a_lambda_never_runs(load, ending, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    layer = L.Lambda(lambda x: (open("ran", "w").close(), x)[1])
    model = model_of(layer, (3,))
    Path("ran").unlink()
    for supplied in (None, {"Lambda": L.Lambda}):
        with pytest.raises(TrtDslError, match="Lambda"):
            load(model, ending, custom_objects=supplied)
    assert not Path("ran").exists()


def test_reading_needs_neither_keras_nor_pytorch(unet):
    script = f"import sys, trtdsl; trtdsl.models.load({str(unet[1])!r}); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, text=True)
    assert not {"keras", "tensorflow", "torch"} & set(loaded.split())


def test_a_predictor_takes_channels_last(unet):
    model, path = unet
    frame = np.random.default_rng(0).integers(0, 256, (21, 27, 3), np.uint8)
    wanted = by_keras(model, frame[None].astype(np.float32))[0].argmax(-1).numpy()
    assert len(np.unique(wanted)) > 1
    assert (Predictor(models.load(path), reference=True)(frame).mask == wanted).all()


def test_a_frame_is_padded_to_a_size_that_works(load):
    """The model takes 31, 32, 63, 64 and so on."""
    model = model_of(keras_models.resnet_unet, ANY_SIZE)
    net, frame = load(model), np.random.default_rng(0).integers(0, 256, (40, 70, 3), np.uint8)
    x = np.pad(frame[None] / np.float32(255), [(0, 0), (0, 24), (0, 26), (0, 0)])
    wanted = by_keras(model, x)[0, :40, :70, 0].numpy()
    mask = Predictor(net, reference=True, threshold=(middle := float(wanted.mean())))(frame).mask
    assert (mask == (wanted > middle)).mean() > 0.999
    assert_close(net.evaluate(x[:, :31, :63]), by_keras(model, x[:, :31, :63]))
    assert engine_tile(net.build_engine(), (40, 70)) == (64, 96)


def test_the_commands_take_them(unet, cli):
    assert "conv2d" in cli("summary", unet[1])
    assert "Wrote odd_unet.engine" in cli("build", unet[1], "--frames")


def as_version(tmp_path, version):
    with h5py.File(path := shutil.copy(KERAS_2 / "keras2.h5", tmp_path), "r+") as file:
        file.attrs["keras_version"] = version
    return path


def test_bilinear_upsampling_before_tensorflow_2(tmp_path):
    """Output i lay at i / 2, so every other pixel is the input's."""
    net = models.load(as_version(tmp_path, "2.2.4"))
    (resize,) = net.find(kind="resize")
    net = net.cut(small=resize.inputs[0], large=resize)
    small, large = net.evaluate(*noise(2, 1, 7, 9, 3)).values()
    ends = [2 * size - 1 for size in small.shape[2:]]
    wanted = F.interpolate(torch.from_numpy(small), ends, mode="bilinear", align_corners=True)
    assert_close(large[..., :-1, :-1], wanted)
    with pytest.warns(TrtDslWarning, match="both TensorFlow 1 and 2"):
        models.load(as_version(tmp_path, "2.2.4-tf"))


def test_weights_under_numbered_names_of_tensorflow_1(tmp_path):
    path, inputs = as_version(tmp_path, "2.15.0"), noise(2, 1, 7, 9, 3)
    wanted = models.load(path).evaluate(*inputs)
    with h5py.File(path, "r+") as file:
        group = file["model_weights/model"]
        names = list(group.attrs["weight_names"])
        for scope in sorted(group, reverse=True):
            group.move(scope, f"{scope}_1")
        group.attrs["weight_names"] = [name.replace("/", "_1/") for name in names]
    assert_close(models.load(path).evaluate(*inputs), wanted, 0)


def rezipped(source, target, name, change):
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(target, "w", zipfile.ZIP_DEFLATED) as new:
        for each in old.namelist():
            new.writestr(each, change(old.read(each)) if each == name else old.read(each))
    return target


@ENDINGS
@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data[: len(data) // 2], "cut off, damaged"),
        (lambda data: b"", "no Keras file"),
        (lambda data: b"version https://git-lfs.github.com/spec/v1", "Git LFS"),
    ],
)
def test_a_damaged_file(tmp_path, ending, damage, message):
    (path := tmp_path / f"a.{ending}").write_bytes(
        damage((KERAS_2 / f"keras2.{ending}").read_bytes())
    )
    with pytest.raises(TrtDslError, match=message):
        models.load(path)


def replace_kernel(file, **options):
    del file[name := "model_weights/conv2d_2/conv2d_2/kernel:0"]
    if "link" in options:
        file[name] = options["link"]
    else:
        file.create_dataset(name, dtype="f4", **options)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda f: replace_kernel(f, shape=(10**6, 10**6), chunks=(8, 8)), "claims to hold"),
        (lambda f: replace_kernel(f, shape=(4,), external=[("other", 0, 16)]), "another file"),
        (lambda f: replace_kernel(f, link=h5py.ExternalLink("other.h5", "/")), "damaged"),
        (lambda f: replace_kernel(f, data=np.full((1, 1, 4, 4), np.nan)), "NaN"),
        (lambda f: replace_kernel(f, data=np.ones((1, 1, 5, 4))), "takes 5 channels"),
        (lambda f: f["model_weights"].pop("conv2d_2"), "needs 2 weights, and the file has 0"),
        (lambda f: f.attrs.pop("model_config"), "no architecture"),
        (lambda f: f.attrs.create("backend", "theano"), "from Theano"),
    ],
)
def test_a_file_that_is_no_whole_model(tmp_path, change, message):
    with h5py.File(path := as_version(tmp_path, "2.15.0"), "r+") as file:
        change(file)
    with pytest.raises(TrtDslError, match=message):
        models.load(path)


def test_a_zip_bomb(tmp_path):
    source, zeros = KERAS_2 / "keras2.keras", bytes(80 << 20)
    with pytest.raises(TrtDslError, match="claims to hold"):
        models.load(rezipped(source, tmp_path / "a.keras", "model.weights.h5", lambda _: zeros))


def test_what_an_engine_cannot_do_is_refused(load):
    with pytest.raises(TrtDslError, match="training=True"):
        load(model_of(lambda x: L.Dropout(0.5)(x, training=True), (3,)))
    with pytest.raises(TrtDslError, match="backends differ in 'bicubic'"):
        load(model_of(L.UpSampling2D(interpolation="bicubic"), ANY_SIZE))


def test_a_config_damaged_at_random_gives_a_network_or_a_refusal(unet, tmp_path):
    rng, outcomes = random.Random(0), set()

    def damaged(text):
        config = place = json.loads(text)
        while True:
            key = rng.choice(list(place) if isinstance(place, dict) else range(len(place)))
            key = "config" if place is config else "layers" if "layers" in place else key
            if not place[key] or not isinstance(place[key], dict | list) or rng.random() < 0.1:
                place[key] = rng.choice([0, -1, 7, 10**12, 0.5, None, "x", [], {}, [1, 10**9]])
                return json.dumps(config)
            place = place[key]

    for _ in range(40):
        path = rezipped(unet[1].with_suffix(".keras"), tmp_path / "a.keras", "config.json", damaged)
        try:
            outcomes.add(type(models.load(path)).__name__)
        except TrtDslError:
            outcomes.add("refused")
    assert outcomes == {"Network", "refused"}
