"""Small nnU-Net results folders, each with a case. NumPy draws all, so they are the same anywhere.

`python -m tests.volumes.studies` has the package nnunetv2 predict them, and stores its masks.
"""

import json
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import tifffile
import torch
from PIL import Image
from scipy import ndimage

EXPECTED = Path(__file__).with_name("nnunet_masks.npz")
SPLINE = "resample_data_or_seg_to_shape"
CT = {"mean": 310.0, "std": 180.0, "percentile_00_5": 40.0, "percentile_99_5": 640.0}


def configuration(patch, spacing, schemes, widths=(4, 6), strides=None, **changes):
    n, depth = len(patch), len(widths)
    arguments = {
        "n_stages": depth,
        "features_per_stage": list(widths),
        "conv_op": f"torch.nn.modules.conv.Conv{n}d",
        "kernel_sizes": [[3] * n] * depth,
        "strides": strides or [[1] * n, *[[2] * n] * (depth - 1)],
        "n_conv_per_stage": [1] * depth,
        "n_conv_per_stage_decoder": [1] * (depth - 1),
        "conv_bias": True,
        "norm_op": f"torch.nn.modules.instancenorm.InstanceNorm{n}d",
        "norm_op_kwargs": {"eps": 1e-5, "affine": True},
        "dropout_op": None,
        "dropout_op_kwargs": None,
        "nonlin": "torch.nn.LeakyReLU",
        "nonlin_kwargs": {"inplace": True},
    }
    found = {
        "data_identifier": "data",
        "preprocessor_name": "DefaultPreprocessor",
        "patch_size": list(patch),
        "spacing": list(spacing),
        "normalization_schemes": [f"{scheme}Normalization" for scheme in schemes],
        "use_mask_for_norm": [False] * len(schemes),
        "architecture": {
            "network_class_name": "dynamic_network_architectures.architectures.unet.PlainConvUNet",
            "arch_kwargs": arguments,
            "_kw_requires_import": ["conv_op", "norm_op", "dropout_op", "nonlin"],
        },
    }
    for kind, order in (("data", 3), ("seg", 1), ("probabilities", 1)):
        options = {"is_seg": kind == "seg", "order": order, "order_z": 0, "force_separate_z": None}
        found |= {f"resampling_fn_{kind}": SPLINE, f"resampling_fn_{kind}_kwargs": options}
    return found | changes


def write_folder(folder, planned, states, dataset, mirror_axes, **changes):
    plans = {
        "dataset_name": "Dataset001_Study",
        "plans_name": "nnUNetPlans",
        "image_reader_writer": "SimpleITKIO",
        "transpose_forward": [0, 1, 2],
        "label_manager": "LabelManager",
        "foreground_intensity_properties_per_channel": dict.fromkeys("012", CT),
        "configurations": {"base": planned, "own": {"inherits_from": "base"}},
    } | changes
    plans["transpose_backward"] = np.argsort(plans["transpose_forward"]).tolist()
    channels = dict.fromkeys("012"[: len(planned["normalization_schemes"])], "channel")
    dataset = {"channel_names": channels} | dataset
    for fold, state in enumerate(states):
        (folder / f"fold_{fold}").mkdir(parents=True)
        checkpoint = {
            "network_weights": state,
            "init_args": {"plans": plans, "configuration": "own", "dataset_json": dataset},
            "trainer_name": "nnUNetTrainer",
            "inference_allowed_mirroring_axes": mirror_axes,
        }
        torch.save(checkpoint, folder / f"fold_{fold}/checkpoint_final.pth")
    (folder / "plans.json").write_text(json.dumps(plans))
    (folder / "dataset.json").write_text(json.dumps(dataset))


def _state(dimensions, channels, classes, seed):
    """Of a two-level UNet, with every name that a tensor has there."""
    random, state = np.random.RandomState(seed), {}

    def layer(names, shape, outputs, mean=0.0, scale=0.3):
        weight, bias = random.normal(mean, scale, shape), random.normal(0, scale / 2, outputs)
        for name in names:
            state[f"{name}.weight"] = torch.tensor(weight).float()
            state[f"{name}.bias"] = torch.tensor(bias).float()

    def block(name, inputs, outputs):
        names = [name, f"decoder.{name}"] if name.startswith("encoder") else [name]
        conv, norm = (
            [f"{each}.convs.0.{part}" for each in names for part in parts]
            for parts in (("conv", "all_modules.0"), ("norm", "all_modules.1"))
        )
        layer(conv, (outputs, inputs, *[3] * dimensions), outputs)
        layer(norm, outputs, outputs, 1.0)

    block("encoder.stages.0.0", channels, 4)
    block("encoder.stages.1.0", 4, 6)
    block("decoder.stages.0", 8, 4)
    layer(["decoder.transpconvs.0"], (6, 4, *[2] * dimensions), 4)
    layer(["decoder.seg_layers.0"], (classes, 4, *[1] * dimensions), classes, scale=100)
    weight = state["decoder.seg_layers.0.weight"]
    weight -= weight.mean(1, keepdim=True)  # so that no class has every voxel
    state["decoder.seg_layers.0.bias"] /= 10
    return state


@dataclass(frozen=True)
class Study:
    planned: dict
    size: tuple
    spacing: tuple | None
    """From z to x, as `size` is."""
    ending: str = ".nii.gz"
    folds: int = 1
    mirror_axes: tuple | None = None
    labels: dict = field(default_factory=lambda: {"background": 0, "liver": 1, "tumour": 2})
    regions: list | None = None
    plans: dict = field(default_factory=dict)

    def write(self, root):
        """Returns the results folder and that of the case."""
        channels, dimensions = map(len, map(self.planned.get, ("use_mask_for_norm", "patch_size")))
        states = [_state(dimensions, channels, 3, seed) for seed in range(self.folds)]
        dataset = {"labels": self.labels, "file_ending": self.ending}
        dataset |= {"regions_class_order": self.regions} if self.regions else {}
        write_folder(root / "model", self.planned, states, dataset, self.mirror_axes, **self.plans)
        (root / "cases").mkdir()
        values = self._values(channels)
        if self.ending == ".png":
            values = [np.moveaxis(values // 4, 0, -1)]
        for index, channel in enumerate(values):
            self.save(root / f"cases/case_{index:04}{self.ending}", channel)
        return root / "model", root / "cases"

    def _values(self, channels):
        """A body with zeros round it, and a hole inside."""
        noise = np.random.RandomState(0).normal(size=(channels, *self.size))
        smooth = ndimage.gaussian_filter(noise, (0, *[1.5] * len(self.size)))
        values = (400 + 160 * smooth / smooth.std() + 10 * noise).clip(1, 1000).astype(np.int16)
        places = np.meshgrid(*(np.linspace(-1.25, 1.05, n) for n in self.size), indexing="ij")
        radius = sum(place**4 for place in places)
        return values * ((radius < 1) & (radius > 0.01))

    def save(self, path, values):
        if self.ending == ".png":
            Image.fromarray(values.astype(np.uint8)).save(path)
        elif self.ending == ".tif":
            tifffile.imwrite(path, values.astype(np.uint16))
            if self.spacing:
                path.with_name("case.json").write_text(json.dumps({"spacing": self.spacing}))
        elif self.ending == ".nrrd":
            import SimpleITK

            image = SimpleITK.GetImageFromArray(values)
            image.SetSpacing(self.spacing[::-1])
            image.SetDirection((0, 0, 1, -1, 0, 0, 0, 1, 0))
            SimpleITK.WriteImage(image, str(path))
        else:
            import nibabel

            affine = np.array([[0, 0, -1, 9], [1, 0, 0, -4], [0, -1, 0, 2.5], [0, 0, 0, 1]])
            nibabel.save(nibabel.Nifti1Image(values.T, affine * [*self.spacing[::-1], 1]), path)

    def mask_in(self, folder):
        if self.ending == ".nrrd":
            import SimpleITK

            return SimpleITK.GetArrayFromImage(SimpleITK.ReadImage(str(folder / "case.nrrd")))
        if self.ending == ".nii.gz":
            import nibabel

            return np.asarray(nibabel.load(folder / "case.nii.gz").dataobj).T
        read = tifffile.imread if self.ending == ".tif" else Image.open
        return np.asarray(read(folder / f"case{self.ending}"))


def _resampled_by(function, **options):
    kinds = ("data", "seg", "probabilities")
    return {f"resampling_fn_{kind}": function for kind in kinds} | {
        f"resampling_fn_{kind}_kwargs": options and options | {"is_seg": kind == "seg"}
        for kind in kinds
    }


_CUBE, _SIZE = (16, 16, 16), (22, 30, 27)
STUDIES = {
    "folds and mirroring": Study(
        configuration((16, 24, 16), (1.5, 1.1, 1.3), ["CT"]),
        _SIZE,
        (1.4, 1.3, 1.0),
        ".tif",
        folds=2,
        mirror_axes=(0, 1, 2),
        plans={"image_reader_writer": "Tiff3DIO"},
    ),
    "thick slices, transposed": Study(
        configuration((8, 16, 24), (3.0, 1.1, 0.9), ["ZScore"]),
        (30, 27, 12),
        (1.0, 0.8, 4.5),
        mirror_axes=(1,),
        plans={"transpose_forward": [2, 0, 1]},
    ),
    "regions, in the body": Study(
        configuration(_CUBE, (1, 1, 1), ["ZScore", "ZScore"], use_mask_for_norm=[True, False]),
        _SIZE,
        (1, 1, 1),
        labels={"background": 0, "whole": [1, 2, 3], "core": [2, 3], "active": 3, "ignore": 4},
        regions=[2, 1, 3],
    ),
    "reoriented, smaller than a patch": Study(
        configuration((24, 32, 16), (1.2, 1.2, 1.2), ["RescaleTo01"]),
        _SIZE,
        (0.9, 1.0, 1.1),
        plans={"image_reader_writer": "NibabelIOWithReorient"},
    ),
    "2D on slices": Study(
        configuration((16, 24), (0.8, 0.7), ["CT"]), (7, 30, 27), (5, 1, 1), mirror_axes=(0, 1)
    ),
    "2D on a PNG": Study(
        configuration((32, 24), (1, 1), ["RGBTo01", "ZScore", "No"]),
        (90, 70),
        None,
        ".png",
        folds=2,
        plans={"image_reader_writer": "NaturalImage2DIO"},
    ),
    "resampled by PyTorch": Study(
        configuration(
            (8, 16, 16),
            (3.0, 1.2, 1.3),
            ["CT"],
            **_resampled_by("resample_torch_fornnunet", force_separate_z=None),
        ),
        (12, 30, 27),
        (4, 1, 1),
    ),
    "not resampled": Study(
        configuration(_CUBE, (2, 2, 2), ["CT"], **_resampled_by("no_resampling_hack")),
        _SIZE,
        (1, 1, 1),
    ),
    "NRRD, reoriented": Study(
        configuration(_CUBE, (1.2, 1.2, 1.2), ["CT"]),
        _SIZE,
        (0.9, 1.0, 1.1),
        ".nrrd",
        plans={"image_reader_writer": "SimpleITKIOWithReorient"},
    ),
}


def mask_of_nnunet(study, root):
    from nnunetv2.inference.predict_from_raw_data import nnUNetPredictor

    model, cases = study.write(root)
    predictor = nnUNetPredictor(device=torch.device("cpu"), allow_tqdm=False)
    predictor.initialize_from_trained_model_folder(str(model), None)
    files = sorted(map(str, cases.glob(f"*{study.ending}")))
    (root / "theirs").mkdir()
    predictor.predict_from_files_sequential([files], [str(root / "theirs/case")])
    return study.mask_in(root / "theirs")


if __name__ == "__main__":
    masks = {}
    for name, study in STUDIES.items():
        with tempfile.TemporaryDirectory() as folder:
            masks[name] = mask_of_nnunet(study, Path(folder))
    np.savez_compressed(EXPECTED, **masks)
