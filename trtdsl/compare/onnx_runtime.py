"""ONNX Runtime on the CPU: the baseline for a network that came from an ONNX file."""

import importlib
import os
from collections.abc import Mapping, Sequence

import numpy as np

from trtdsl.arrays import Array
from trtdsl.errors import TrtDslError
from trtdsl.files import PathLike
from trtdsl.optional import is_installed, pip_install

_FLOATS = {"tensor(float16)": np.float16, "tensor(float)": np.float32, "tensor(double)": np.float64}


def run_onnx_file(
    path: PathLike, inputs: Mapping[str, Array], outputs: Sequence[str]
) -> list[Array]:
    """Inputs go by position. So do outputs, unless the file has all of those names."""
    if not is_installed("onnxruntime"):
        raise TrtDslError(f"It is not installed: {pip_install('onnxruntime')}")
    runtime = importlib.import_module("onnxruntime")
    options = runtime.SessionOptions()
    options.log_severity_level = 4
    try:
        session = runtime.InferenceSession(os.fspath(path), options, ["CPUExecutionProvider"])
        feed = {
            port.name: array.astype(_FLOATS.get(port.type, array.dtype))
            for port, array in zip(session.get_inputs(), inputs.values(), strict=True)
        }
        is_named = set(outputs) <= {port.name for port in session.get_outputs()}
        results = session.run(list(outputs) if is_named else None, feed)
    except Exception as error:  # its errors have no narrower base
        raise TrtDslError(f"It fails: {' '.join(str(error).split())[:300]}") from None
    return [y.astype(np.float32) if y.dtype == np.float64 else y for y in map(np.asarray, results)]
