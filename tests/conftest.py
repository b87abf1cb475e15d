"""PyTorch and Hypothesis are optional here, as tests/classic runs on a Python without them."""

import gc
import importlib.util
import itertools
import os
from pathlib import Path

import pytest

from trtdsl.cli import main
from trtdsl.optional import has_torch, torch
from trtdsl.runtime.cuda import has_gpu


def pytest_configure(config):
    gc.set_threshold(20_000)  # passes over all that PyTorch imports are slow
    if importlib.util.find_spec("hypothesis"):
        from hypothesis import settings

        settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
        settings.load_profile("seeded")
    if has_torch() and (workers := int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", 0))):
        torch.set_num_threads(max(1, len(os.sched_getaffinity(0)) // workers))


def pytest_addoption(parser):
    parser.addoption("--few", type=int, help="run at most this many cases of each test")


def pytest_collection_modifyitems(config, items):
    if most := config.getoption("few"):
        tests = itertools.groupby(items, lambda item: (item.path, item.originalname))
        groups = [list(cases) for _, cases in tests]
        items[:] = [each for cases in groups for each in cases[:: -(-len(cases) // most) | 1]]
    reasons = {} if has_gpu() else {"gpu": "there is no GPU"}
    reasons |= {} if os.environ.get("TRTDSL_SLOW") else {"slow": "TRTDSL_SLOW isn't set"}
    for item in items:
        for marker, reason in reasons.items():
            if item.get_closest_marker(marker):
                item.add_marker(pytest.mark.skip(reason=reason))


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    """Also for fixtures that outlive a test."""
    os.environ["TRTDSL_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def _isolated(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("TRTDSL_CACHE", str(tmp_path_factory.mktemp("cache")))
    if has_torch():
        torch.manual_seed(0)


@pytest.fixture
def checkpoints():
    """The folder of real trained checkpoints, which are not the project's to ship."""
    if not (folder := os.environ.get("TRTDSL_CHECKPOINTS")):
        pytest.skip("TRTDSL_CHECKPOINTS doesn't name a folder of real checkpoints")
    return Path(folder)


@pytest.fixture
def no_gpu():
    if has_gpu():
        pytest.skip("this is about machines with no GPU")


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Runs a subcommand in a fresh folder, checks its exit status, and returns what it printed."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0):
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        printed = "".join(capsys.readouterr())
        assert stop.value.code == status, printed
        return printed

    return run
