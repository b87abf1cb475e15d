"""Bundles: saving, loading, damage, other machines, and the commands."""

import dataclasses
import pickle
from pathlib import Path

import numpy as np
import pytest
import safetensors
import torch

import trtdsl
from tests.specializer.support import RANGE, A, small, states
from tests.support.checks import ROOT, assert_close
from trtdsl import TrtDslError, TrtDslWarning
from trtdsl.engine import dispatcher_of
from trtdsl.program.bundle import read_bundle, write_bundle
from trtdsl.runtime.cuda import has_gpu


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    net, _ = small()
    net.metadata["names"] = list("abcd")
    engine = net.build_engine(dataclasses.replace(RANGE, multiple=4), "bf16", verify=False)
    engine.specialize(A, wait=False)
    engine.save(path := tmp_path_factory.mktemp("bundle") / "small.trtdsl")
    return engine, path


def test_it_holds_the_programs_and_the_network(saved):
    engine, path = saved
    loaded = trtdsl.load_engine(path)
    assert (loaded.plan, loaded.inputs, loaded.precision) == (engine.plan, engine.inputs, "bf16")
    assert (states(loaded), loaded.metadata) == ({A: "stored"}, {"names": list("abcd")})
    plans = [dispatcher_of(each).fixed_programs()[A,].plan for each in (engine, loaded)]
    assert plans[0] == plans[1]
    x = torch.rand(1, 3, 9, 11)
    assert_close(trtdsl.load_network(path).evaluate(x), small()[1](x))
    with safetensors.safe_open(path, "np") as file:
        assert file.get_tensor("trtdsl/programs/0/plan").tobytes() == engine.plan


def test_a_pickle_keeps_the_network_and_the_settings():
    engine = small()[0].build_engine(RANGE, verify=False, specialize=False)
    engine.memory_budget = 12345
    copy = pickle.loads(pickle.dumps(engine))
    assert (copy.memory_budget, dispatcher_of(copy).manager.automatic) == (12345, False)


@pytest.mark.parametrize("place", np.linspace(0, 0.999, 12))
@pytest.mark.parametrize("cut", [False, True])
def test_any_damage_is_named(saved, tmp_path, place, cut):
    content = bytearray(saved[1].read_bytes())
    at = int(place**3 * len(content))
    content[at : None if cut else at + 1] = [] if cut else [content[at] ^ 1]
    (path := tmp_path / "bad.trtdsl").write_bytes(content)
    with pytest.raises(TrtDslError, match=r"bad\.trtdsl is .*damaged"):
        trtdsl.load_engine(path)


def test_one_of_another_release_is_built_again():
    with pytest.warns(TrtDslWarning, match=r"for TensorRT-RTX 1\.7.*built again.*RTX 1\.6"):
        engine = trtdsl.load_engine(ROOT / "tests/formats/bundle-1.trtdsl")
    engine.specialize()
    assert engine.inputs["image"].ranges[0].max == (2, 1, 16, 16)
    assert states(engine) == {(1, 1, 9, 11): "ready" if has_gpu() else "stored"}
    programs = dispatcher_of(engine).main.program, *dispatcher_of(engine).fixed_programs().values()
    assert all("RTX 1.6" in each.description.release for each in programs)


def as_if_from(gpu, path, folder, fixed=None):
    bundle = read_bundle(path)
    main, fixed = (
        dataclasses.replace(x, gpu=gpu) for x in (bundle.main, fixed or bundle.fixed[A,])
    )
    write_bundle(folder / "a", dataclasses.replace(bundle, main=main, fixed={(A,): fixed}))
    return trtdsl.load_engine(folder / "a")


def other_weights():
    return dispatcher_of(small(1)[0].build_engine(A, verify=False)).main.program


def ran(engine):
    x = torch.rand(A)
    assert_close(engine(x), small()[1](x), 8e-2)
    return engine.last_program.shapes


@pytest.mark.gpu
def test_one_of_another_gpu_is_built_again(saved, tmp_path):
    with pytest.warns(TrtDslWarning, match="on NVIDIA T4, so it is built again"):
        engine = as_if_from("NVIDIA T4", saved[1], tmp_path, other_weights())
    engine.specialize()
    assert ran(engine) == (A,)


@pytest.mark.gpu
def test_plans_that_were_saved_with_no_gpu_are_checked_before_they_run(saved, tmp_path):
    wrong = as_if_from("", saved[1], tmp_path, other_weights())
    assert ran(wrong) is None
    with pytest.warns(TrtDslWarning, match="not used.*differs from PyTorch's"):
        wrong.specialize()
    right = as_if_from("", saved[1], tmp_path)
    assert ran(right) is None
    right.specialize()
    assert (ran(wrong), ran(right)) == (None, (A,))


def test_every_command_takes_one(cli):
    model, photo = ROOT / "tests/formats/network-1.safetensors", ROOT / "weights/textures.png"
    assert "Only a bundle" in cli("build", model, "--specialize", "1x1x8x8", status=1)
    cli("build", model, "-o", "a.trtdsl", "--specialize", "1x1x8x8")
    assert "Specialized (1, 1, 8, 8)" in cli("inspect", "a.trtdsl")
    assert "conv2d" in cli("summary", "a.trtdsl")
    cli("build", "a.trtdsl", "--shape", "1x1x4x4")
    assert trtdsl.load_engine("a.engine").inputs["image"].shape == (1, 1, 4, 4)
    cli("import", "a.trtdsl")
    cli("extract", "a.trtdsl")
    assert "outc.conv.weight" in trtdsl.load_weights("a.safetensors")
    cli("triton", "a.trtdsl", "models")
    assert Path("models/a/1/model.plan").read_bytes() == trtdsl.load_engine("a.trtdsl").plan
    status = 0 if has_gpu() else 1
    arguments = "--plan", "a.trtdsl", "--no-parser", "--shape", "1x1x8x8"
    assert "Plan MB" in cli("compare", "a.trtdsl", *arguments, status=status)
    printed = cli("bench", "a.trtdsl", "--shape", "1x1x8x8", status=status)
    assert ("a plan of its own" if has_gpu() else "no GPU") in printed
    printed = cli("predict", "a.trtdsl", photo, status=status)
    assert ("result.png" if has_gpu() else "no GPU") in printed
