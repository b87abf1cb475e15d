"""The Ray example, on a real cluster of this machine alone."""

import json
import os
from pathlib import Path

import pytest
from PIL import Image

from tests.support.checks import ROOT
from trtdsl import models
from trtdsl.vision import Predictor


@pytest.fixture
def cluster(monkeypatch, on_gpu):
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # listen on loopback only
    monkeypatch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)
    ray = pytest.importorskip("ray")
    ray.init(
        "local",
        num_cpus=2,
        num_gpus=int(on_gpu),
        object_store_memory=200 << 20,
        include_dashboard=False,
        _node_ip_address="127.0.0.1",
    )
    yield
    ray.shutdown()


@pytest.mark.usefixtures("cluster")
@pytest.mark.parametrize("on_gpu", [False, pytest.param(True, marks=pytest.mark.gpu)])
def test_a_folder_of_images(on_gpu, tmp_path):
    from examples.ray_folder import predict

    net, photo = models.unet(ROOT / "weights/textures.safetensors"), ROOT / "weights/textures.png"
    for n in range(1, 4):
        Image.open(photo).crop((100 * n, 0, 100 * n + 64, 40 * n)).save(tmp_path / f"é {n}.PNG")
    (tmp_path / "broken.png").write_text("no image")
    rows = {Path(row["path"]).name: row for row in predict(net, str(tmp_path), on_gpu).take_all()}
    assert rows.pop("broken.png")["error"]
    assert len(rows) == 3

    def shares(result):
        found = {item["name"]: item["share"] for item in result["classes"]}
        return [found.get(name, 0) for name in net.metadata["names"]]

    for name, row in rows.items():
        wanted = Predictor(net, reference=True)(tmp_path / name).to_dict()
        assert shares(json.loads(row["result"])) == pytest.approx(shares(wanted), abs=0.01 * on_gpu)
