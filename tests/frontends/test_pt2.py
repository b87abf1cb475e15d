"""The files of torch.export.save, against the modules that were exported."""

import json
import random
import zipfile
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim

from tests.support.checks import assert_close, expected, run_poisoned, through_source
from tests.support.families import smp
from tests.support.randomise import randomise
from trtdsl import TrtDslError, TrtDslWarning, models

GRAPH, WEIGHTS = "models/model.json", "data/weights/model_weights_config.json"


class Mixed(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 4, 3, 2, 1), nn.BatchNorm2d(4), nn.ReLU(True))
        self.plain = torch.rand(4, 1, 1)
        self.register_buffer("shift", torch.rand(8)[2::2][:1], persistent=False)

    def forward(self, image, twice=True):
        y = self.stem(image) * self.plain + self.shift
        with torch.no_grad():
            y[:, :2] *= 2 if twice else 1
        a, b = y.chunk(2, 1)
        large = F.interpolate(a, (image.shape[2] + 1, image.shape[3]), mode="bilinear")
        return {"mask": large, "more": (b.clamp(max=torch.inf).max(1).values, None)}


def saved(path, module, *inputs, shapes=None, decomposed=False):
    program = torch.export.export(module, inputs, dynamic_shapes=shapes)
    torch.export.save(program.run_decompositions({}) if decomposed else program, path)
    return path


def wanted(module, x):
    results = expected(module, x)
    return results["mask"], results["more"][0]


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    """The module, with a file of fixed sizes and one of varying sizes."""
    torch.manual_seed(0)
    x, folder = torch.randn(2, 3, 16, 12), tmp_path_factory.mktemp("pt2")
    module = randomise(Mixed(), x).eval()
    shapes = {0: Dim("n"), 2: 4 * Dim("h", min=3, max=100), 3: Dim.AUTO}, None
    fixed = saved(folder / "fixed.pt2", module, x, True, decomposed=True)
    return module, fixed, saved(folder / "free.pt2", module, x, True, shapes=shapes)


@pytest.fixture(autouse=True)
def _never_loaded(monkeypatch):
    for owner in (torch, torch.export):
        monkeypatch.setattr(owner, "load", lambda *_, **__: pytest.fail("It may run code."))


def test_fixed_sizes(mixed, tmp_path):
    module, path, _ = mixed
    net, x = models.load(path), torch.randn(2, 3, 16, 12)
    assert (list(net.inputs), list(net.outputs)) == (["image"], ["mask", "more_0"])
    assert [layer.name for layer in net.find("stem")] == ["stem.0", "stem.1", "stem.2.relu"]
    assert "y = self.stem(image)" in net.find("stem.0")[0].source
    for each in (net, through_source(net, tmp_path)):
        assert_close(each.evaluate(x), wanted(module, x))


def test_varying_sizes_keep_their_limits(mixed):
    module, _, path = mixed
    net = models.load(path)
    for x in (torch.randn(1, 3, 12, 9), torch.randn(3, 3, 400, 6)):
        assert_close(net.evaluate(x), wanted(module, x))
    for height in (8, 18, 404):
        with pytest.raises(TrtDslError):
            net.evaluate(torch.randn(1, 3, height, 8))
    assert list(net.build_engine().outputs) == ["mask", "more_0"]


@pytest.mark.gpu
def test_on_the_gpu(mixed):
    module, _, path = mixed
    engine, x = models.load(path).build_engine(None, "fp32", tf32=False), torch.randn(1, 3, 24, 9)
    assert_close(run_poisoned(engine, x), wanted(module, x))


def test_a_branch_on_sizes_holds_only_where_it_was_taken(tmp_path):
    class Wide(nn.Module):
        def forward(self, xs):
            return xs[0] + xs[1] if xs[0].shape[1] > xs[0].shape[0] else -xs[0]

    shapes = [[{0: Dim.AUTO, 1: Dim.AUTO}] * 2]
    path = saved(tmp_path / "a.pt2", Wide(), [torch.rand(2, 4), torch.rand(2, 4)], shapes=shapes)
    net, (x, y) = models.load(path), torch.rand(2, 3, 7)
    assert_close(net.evaluate(x, y), x + y)
    with pytest.raises(TrtDslError):
        net.evaluate(x.T, y.T)
    assert models.load(path, dynamic=False).inputs["xs_0"].shape == (2, 4)


@pytest.mark.slow
@pytest.mark.parametrize("architecture", ["Unet", "FPN"])
def test_a_whole_model(architecture, tmp_path):
    module, x = smp(architecture, "resnet18").model().eval(), torch.rand(1, 3, 128, 64)
    shapes = [{0: Dim.AUTO, 2: Dim.AUTO, 3: Dim.AUTO}]
    path = saved(tmp_path / "a.pt2", module, torch.rand(2, 3, 64, 96), shapes=shapes)
    assert_close(models.load(path).evaluate(x), expected(module, x), 1e-4)


def test_the_commands_take_them(mixed, cli):
    assert "stem.0" in cli("summary", mixed[1])


def changed(source, target, name, change):
    """`change` edits the JSON of a member, or returns other bytes for it."""
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(target, "w", zipfile.ZIP_DEFLATED) as new:
        for each in old.namelist():
            data = old.read(each)
            if each.endswith(name) and name.endswith("json"):
                change(content := json.loads(data))
                data = json.dumps(content)
            elif each.endswith(name):
                data = change(data)
            new.writestr(each, data)
    return target


def nodes(program):
    return program["graph_module"]["graph"]["nodes"]


def calling(target, *arguments):
    """The program adds the result of this call to its mask."""

    def change(program):
        (mask, *_) = program["graph_module"]["signature"]["output_specs"]
        inputs = [{"name": "", "arg": each, "kind": 1} for each in arguments]
        new = mask["user_output"]["arg"] = {"as_tensor": {"name": "new"}}
        nodes(program).append(
            {"target": target, "inputs": inputs, "outputs": [new], "metadata": {}}
        )

    return change


def first_size(program):
    return program["graph_module"]["graph"]["tensor_values"]["image"]["sizes"][0]


def kernel(weights):
    return weights["config"]["stem.0.weight"]


CODE = "__import__('pathlib').Path('ran').touch()"
RAN = {"as_string": "ran"}


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        (GRAPH, calling("torch.os.mkdir", RAN), "calls 'torch.os.mkdir'"),
        (GRAPH, calling("torch.ops.aten.from_file.default", RAN), "from_file"),
        (GRAPH, calling("torch.ops.aten.save.default", {"as_int": 1}, RAN), "aten.save"),
        (GRAPH, lambda p: first_size(p)["as_expr"].update(expr_str=CODE), "damaged"),
        (GRAPH, lambda p: first_size(p)["as_expr"]["hint"].update(as_int=10**9), "inputs of over"),
        (GRAPH, calling("torch.ops.aten.eye.default", {"as_int": 10**5}), "makes over"),
        (GRAPH, lambda p: p["schema_version"].update(major=99), "doesn't know"),
        (WEIGHTS, lambda w: kernel(w).update(use_pickle=True), "'stem.0.weight'.*pickled"),
        ("weights/weight_0", lambda data: data[:-8], "cut off"),
        ("weights/weight_0", lambda data: bytes(80 << 20), "claims to hold"),
        ("weights/weight_0", lambda data: b"\xff" * len(data), "NaN"),
    ],
)
def test_a_bad_file_is_refused_and_runs_nothing(
    mixed, tmp_path, monkeypatch, name, change, message
):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(TrtDslError, match=message):
        models.load(changed(mixed[2], "a.pt2", name, change))
    assert not Path("ran").exists()


def test_a_guard_or_a_name_that_is_code_stays_text(mixed, tmp_path, monkeypatch):
    def change(program):
        program["guards_code"] = [CODE]
        nodes(program)[-1]["metadata"]["nn_module_stack"] = f'a,") or {CODE} or (",b'

    monkeypatch.chdir(tmp_path)
    with pytest.warns(TrtDslWarning, match="holds only where.*__import__"):
        models.load(changed(mixed[2], "a.pt2", GRAPH, change))
    assert not Path("ran").exists()


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_other_files_are_told_what_to_do(mixed, tmp_path):
    norm, x, path = nn.BatchNorm1d(3), torch.rand(2, 3), tmp_path / "a.pt2"
    writers = {
        "TorchScript.*torch.export": lambda: torch.jit.trace(nn.ReLU(), x).save(path),
        "Rename it": lambda: torch.save(norm.state_dict(), path),
        r"model.eval\(\)": lambda: saved(path, norm, x),
        "cut off": lambda: path.write_bytes(mixed[1].read_bytes()[:-100]),
        "Git LFS": lambda: path.write_bytes(b"version https://git-lfs.github.com/spec/v1"),
    }
    for message, write in writers.items():
        write()
        with pytest.raises(TrtDslError, match=message):
            models.load(path)


@pytest.mark.slow
def test_a_graph_damaged_at_random_gives_a_network_or_a_refusal(mixed, tmp_path):
    rng, outcomes = random.Random(0), set()

    def damage(place):
        place = rng.choice([place, nodes(place), nodes(place)])
        while True:
            key = rng.choice(list(place) if isinstance(place, dict) else range(len(place)))
            if not place[key] or not isinstance(place[key], dict | list) or rng.random() < 0.1:
                place[key] = rng.choice([0, -1, 7, 10**12, 0.5, None, "x", [], {}, [1, 10**9]])
                return
            place = place[key]

    for _ in range(100):
        try:
            path = changed(mixed[1], tmp_path / "a.pt2", GRAPH, damage)
            outcomes.add(type(models.load(path)).__name__)
        except TrtDslError:
            outcomes.add("refused")
    assert outcomes == {"Network", "refused"}
