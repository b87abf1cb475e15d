"""From files to files, against nnU-Net's own predictor: python -m benchmarks.nnunet [--help]

The model is the usual 3d_fullres, trained here for a few seconds on made-up CT scans, since random
weights leave many voxels near a tie. Each side starts from the results folder, with its packages
imported and its kernels chosen. nnU-Net runs with its defaults. It needs nnunetv2 and nibabel.
"""

import argparse
import contextlib
import io
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
import torch
import torch.nn.functional as F

from tests.volumes.studies import CT, configuration, write_folder

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
LABELS = {"background": 0, "dark": 1, "bright": 2, "brightest": 3}
SPACING, PLANNED_SPACING = (2.0, 0.8, 0.8), (1.5, 1.0, 1.0)


def scan(size: tuple[int, ...]) -> tuple[torch.Tensor, torch.Tensor]:
    """Noisy blobs, and their labels."""
    coarse = torch.randn(1, len(LABELS), *(n // 32 + 2 for n in size), device=DEVICE)
    coarse[:, 0] += 1
    labels = F.interpolate(coarse, size, mode="trilinear").argmax(1)
    levels = torch.tensor([250.0, 100, 400, 550], device=DEVICE)
    return (levels[labels] + 30 * torch.randn(size, device=DEVICE))[None], labels


def trained(planned: dict[str, Any], steps: int) -> torch.nn.Module:
    from nnunetv2.utilities.get_network_from_plans import get_network_from_plans

    model = get_network_from_plans(
        *planned["architecture"].values(), 1, len(LABELS), deep_supervision=False
    ).to(DEVICE)
    optimizer = torch.optim.Adam(model.parameters(), 1e-3)
    for _ in range(steps):
        values, labels = scan(tuple(planned["patch_size"]))
        with torch.autocast("cuda", torch.bfloat16, enabled=DEVICE.type == "cuda"):
            logits = model((values - CT["mean"]) / CT["std"])
        optimizer.zero_grad()
        F.cross_entropy(logits.float(), labels).backward()
        optimizer.step()
    return model.eval()


def prepare(root: Path, given: argparse.Namespace) -> torch.nn.Module:
    torch.manual_seed(0)
    widths = (32, 64, 128, 256, 320, 320)[: given.patch.bit_length() - 2]
    planned = configuration((given.patch,) * 3, PLANNED_SPACING, ["CT"], widths)
    planned["architecture"]["arch_kwargs"] |= {
        "n_conv_per_stage": [2] * len(widths),
        "n_conv_per_stage_decoder": [2] * (len(widths) - 1),
    }
    model, dataset = trained(planned, given.steps), {"labels": LABELS, "file_ending": ".nii.gz"}
    states, reader = [model.state_dict()] * given.folds, {"image_reader_writer": "NibabelIO"}
    write_folder(root / "model", planned, states, dataset, (0, 1, 2), **reader)
    (root / "cases").mkdir()
    for n in range(given.cases):
        values = scan(tuple(given.size))[0][0, 0].short().cpu().numpy()
        image = nibabel.Nifti1Image(values.T, np.diag([*SPACING[::-1], 1]))
        nibabel.save(image, root / f"cases/case{n}_0000.nii.gz")
    return model


def ours(root: Path, mirror: bool, cases: str = "cases") -> None:
    from trtdsl.cli.predict import predict

    flags = [f"mirror={mirror}"]
    predict(str(root / "model"), [str(root / cases)], root / "ours", verify=False, options=flags)


def theirs(root: Path, mirror: bool) -> None:
    from nnunetv2.inference.predict_from_raw_data import nnUNetPredictor

    predictor = nnUNetPredictor(use_mirroring=mirror, device=DEVICE, allow_tqdm=False)
    predictor.initialize_from_trained_model_folder(str(root / "model"), None)
    predictor.predict_from_files(str(root / "cases"), str(root / "theirs"))


def seconds(function: Callable[..., Any], *arguments: Any) -> float:
    start = time.perf_counter()
    with contextlib.redirect_stdout(io.StringIO()):
        function(*arguments)
    return time.perf_counter() - start


def agreement(root: Path) -> float:
    """That of the worst case."""
    names = [path.name for path in root.glob("theirs/*.nii.gz")]
    pairs = ([nibabel.load(root / side / name) for side in ("ours", "theirs")] for name in names)
    return min((np.asarray(a.dataobj) == np.asarray(b.dataobj)).mean() for a, b in pairs)


def patch_times(root: Path, model: torch.nn.Module, side: int) -> str:
    """With many cases, nnU-Net's other steps overlap, and the ratio tends to this one."""
    import trtdsl

    x, torch.backends.cudnn.benchmark = torch.randn(1, 1, side, side, side, device=DEVICE), True
    net = trtdsl.models.unet(root / "model/fold_0/checkpoint_final.pth")
    engine = net.build_engine(tuple(x.shape), verify=False)

    def ten(run: Callable[[Any], Any]) -> None:
        with torch.inference_mode(), torch.autocast("cuda"):
            for _ in range(10):
                run(x)
        torch.cuda.synchronize()

    a, b = (100 * min(seconds(ten, run) for _ in range(2)) for run in (engine, model))
    return f"One patch: {a:.1f} ms against {b:.1f}, {b / a:.2f}×"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in {"cases": 4, "folds": 1, "patch": 128, "steps": 200}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--size", type=int, nargs=3, default=(120, 384, 384), help="z, y and x")
    parser.add_argument("--mirror", nargs="+", choices=("yes", "no"), default=("yes", "no"))
    given = parser.parse_args()
    import nnunetv2.inference.predict_from_raw_data  # noqa: F401  # so that it isn't timed

    with tempfile.TemporaryDirectory() as folder:
        model = prepare(root := Path(folder), given)
        first = seconds(ours, root, False, "cases/case0_0000.nii.gz")
        print(f"The first case, with the engine's build: {first:.1f} s", flush=True)
        if DEVICE.type == "cuda":
            print(patch_times(root, model, given.patch), flush=True)
        for answer in given.mirror:
            a, b = (seconds(side, root, answer == "yes") for side in (ours, theirs))
            print(
                f"{given.cases} cases, mirroring {answer}: {a:.1f} s against {b:.1f}, "
                f"{b / a:.2f}×. At least {agreement(root):.4%} of a case's voxels agree",
                flush=True,
            )


if __name__ == "__main__":
    main()
