"""What trtdsl does for cards and releases that the tests don't run on."""

import ctypes.util
import importlib.metadata
import math

import numpy as np
import pytest
from packaging.requirements import Requirement

from tests.support.checks import network
from trtdsl import Range, TrtDslError, load_engine, models, ops
from trtdsl.backend.capabilities import capabilities_of
from trtdsl.backend.installing import Machine
from trtdsl.backend.plugins import check_cudnn
from trtdsl.backend.release import find_release
from trtdsl.compile.profiles import choose_profile
from trtdsl.network import graph_of
from trtdsl.ops.convolution import ConvTranspose
from trtdsl.passes import prepare
from trtdsl.passes.target import Target
from trtdsl.runtime.cuda import find_gpu
from weights.classic_unet import ClassicUNet

LINUX = "Linux x86_64"
SMALL = network(lambda x: ops.conv2d(x, np.ones((8, 8, 3, 3))), ("n", 8, 8, 8))


def gpus_of(plan):
    """The header has a bit for each compute capability, and the lowest is Turing's."""
    return plan[32]


def test_a_plan_for_turing(cli, tmp_path):
    SMALL.save(tmp_path / "small.safetensors")
    cli("build", "small.safetensors", "--compute-capability", "7.5")
    assert gpus_of(load_engine("small.engine").plan) == 1
    assert gpus_of(SMALL.build_engine(compute_capability="8.6").plan) == 4
    assert gpus_of(SMALL.build_engine(verify=False).plan) > 4
    with pytest.raises(TrtDslError, match=r"compute_capability must be one of '7\.5'"):
        SMALL.build_engine(compute_capability="sm75")


@pytest.mark.gpu
@pytest.mark.parametrize("target", ["7.5", "12.0"])
def test_a_plan_for_another_card_runs_on_hopper(target):
    if find_gpu().capability != (9, 0):
        pytest.skip("TensorRT-RTX is only known to take them there")
    engine = SMALL.build_engine((1, 8, 8, 8), compute_capability=target)
    assert (engine(np.ones((1, 8, 8, 8))) == 72).all()


@pytest.mark.parametrize(
    ("version", "width", "most"),
    [((8, 6), 8, 4), ((10, 3), 8, 4), ((10, 10), 8, 8), ((10, 16), 64, 4), ((11, 1), 256, 2)],
)
def test_the_default_range_is_within_classic_tensorrts_limits(version, width, most):
    graph = graph_of(models.unet(ClassicUNet(width=width, depth=1).state_dict()))
    (x,) = graph.inputs.values()
    limits = capabilities_of("classic", version)
    shapes = choose_profile(graph, None, limits).range_of(x.shape)
    assert shapes.max == (most, 3, 256 * most, 256 * most)
    assert shapes.opt == (1, 3, 512, 512)
    assert math.prod(shapes.max) // 3 * 2 * width < 2**31
    given = Range(shapes.min, shapes.opt, (64, 3, 2048, 2048))
    assert choose_profile(graph, given, limits).range_of(x.shape).max == given.max


@pytest.mark.parametrize(("precision", "is_kept"), [("bf16", False), ("fp16", True)])
def test_classic_tensorrt_gets_no_transposed_convolution_in_bf16(precision, is_kept):
    net = network(
        lambda x: ops.conv_transpose3d(x, np.ones((4, 4, 2, 2, 2)), stride=2), (1, 4, 3, 3, 3)
    )
    graph, _ = prepare(
        graph_of(net), Target(precision, capabilities=capabilities_of("classic", (11, 0)))
    )
    assert any(isinstance(node.op, ConvTranspose) for node in graph.layers) == is_kept


def test_plugins_that_need_cudnn():
    ten, names = capabilities_of("classic", (10, 16)), ["InstanceNormalization_TRT"]
    with pytest.raises(TrtDslError, match=r"doesn't run on Blackwell.*ops\.instance_norm"):
        check_cudnn(ten, names, (12, 0))
    if ctypes.util.find_library("cudnn") != "libcudnn.so.8":
        with pytest.raises(TrtDslError, match="needs cuDNN 8"):
            check_cudnn(ten, names, (8, 6))


@pytest.mark.parametrize(
    ("machine", "remedy"),
    [
        (Machine(LINUX), "pip install tensorrt-rtx-cu13==1.6.1.120"),
        (Machine(LINUX, cuda=(13, 0), gpu=(9, 0)), "pip install tensorrt-rtx-cu13==1.6.1.120"),
        (Machine(LINUX, cuda=(12, 4), gpu=(7, 5)), "pip install tensorrt-rtx-cu12==1.6.1.120"),
        (Machine("Windows AMD64", cuda=(13, 1), gpu=(12, 0)), "pip install tensorrt-rtx-cu13"),
        (Machine(LINUX, cuda=(13, 0), gpu=(10, 0)), "pip install tensorrt-cu13"),
        (Machine("Linux aarch64", cuda=(12, 8), gpu=(9, 0)), "pip install tensorrt-cu12"),
        (Machine(LINUX, cuda=(13, 0), gpu=(7, 0)), "pip install tensorrt-cu12==10.4.0"),
        (Machine(LINUX, cuda=(12, 2), gpu=(6, 1)), "pip install tensorrt==8.6.1"),
        (Machine(LINUX, cuda=(11, 8), gpu=(8, 6)), "update the NVIDIA driver"),
        (Machine("Linux aarch64", True, (12, 6), (8, 7)), "apt install python3-libnvinfer"),
        (Machine("Darwin arm64"), "use Linux or Windows"),
    ],
)
def test_each_machine_has_its_remedy(machine, remedy):
    assert remedy in machine.remedy()


def test_the_installed_release_on_other_machines():
    release = find_release("rtx")
    old_driver = release.misfit(Machine(LINUX, cuda=(12, 8), gpu=(8, 9)))
    assert "built for CUDA 13, and the driver has 12.8" in old_driver
    assert 'pip install tensorrt-rtx-cu12==1.6.1.120 "cuda-bindings<13" nvidia' in old_driver
    assert "compute capability 7.0" in release.misfit(Machine(LINUX, cuda=(13, 0), gpu=(7, 0)))
    assert not release.misfit(Machine(LINUX, cuda=(13, 0), gpu=(8, 9)))
    h100 = release.misfit(Machine(LINUX, cuda=(13, 0), gpu=(9, 0)))
    assert bool(h100) == (not release.trt.__version__.startswith("1.6"))


def test_cuda_bindings_on_other_machines():
    for old in (Machine(LINUX, cuda=(12, 4), gpu=(7, 5)), Machine(LINUX, cuda=(13, 0), gpu=(7, 0))):
        assert '"cuda-bindings<13" nvidia-cuda-nvrtc-cu12' in old.misfit_of_bindings("13.0.3")
        assert '"cuda-bindings<13"' in old.remedy()
        assert not old.misfit_of_bindings("12.9.4")
    assert not Machine(LINUX, cuda=(13, 0), gpu=(7, 5)).misfit_of_bindings("13.0.3")
    jetson = Machine("Linux aarch64", True, (12, 6), (8, 7))
    assert jetson.misfit_of_bindings("13.0.3").endswith('"cuda-bindings<13"')


@pytest.mark.parametrize(
    ("system", "processor", "kernel", "wanted"),
    [
        ("linux", "x86_64", "6.8.0-45-generic", ["tensorrt-rtx", "tensorrt"]),
        ("win32", "AMD64", "11", ["tensorrt-rtx", "tensorrt"]),
        ("linux", "aarch64", "6.8.0-1015-nvidia-64k", ["tensorrt"]),
        ("linux", "aarch64", "5.15.148-tegra", []),
    ],
)
def test_what_pip_installs_with_the_extra_classic(system, processor, kernel, wanted):
    place = {"sys_platform": system, "platform_machine": processor, "platform_release": kernel}
    needs = [
        each
        for each in map(Requirement, importlib.metadata.requires("trtdsl"))
        if not each.marker or each.marker.evaluate(place | {"extra": "classic"})
    ]
    assert [each.name for each in needs if "tensorrt" in each.name] == wanted
    takes_13 = all("13.0" in each.specifier for each in needs if each.name == "cuda-bindings")
    assert takes_13 == bool(wanted)
