"""Calibration samples from image files."""

import numpy as np
from PIL import Image

from tests.support.checks import network
from trtdsl import ops
from trtdsl.int8.samples import samples_of


def test_each_page_is_a_sample_at_the_given_depth(tmp_path):
    first, *rest = (Image.fromarray(np.full((4, 4), value, np.uint16)) for value in (4095, 819))
    first.save(tmp_path / "stack.tif", save_all=True, append_images=rest)
    samples = samples_of(network(ops.relu, ("n", 1, "h", "w")), tmp_path, {"bits": 12})
    np.testing.assert_allclose([sample["x"].mean() for sample in samples], [1, 0.2], atol=1e-5)
