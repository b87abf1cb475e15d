"""ONNX's node conformance cases, for trtdsl and for TensorRT's parser.

python -m tests.frontends.onnx.conformance    prints the counts in docs/onnx.md
"""

import collections
import functools
import multiprocessing
import tempfile
import warnings
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

from tests.support.checks import as_built, listed
from trtdsl import TrtDslError, from_onnx
from trtdsl.backend.release import find_release
from trtdsl.frontends.onnx import model as _  # noqa: F401 (it registers the converters)
from trtdsl.frontends.onnx.registry import BY_DEFINITION, CONVERTERS

CLAIMED = sorted({*CONVERTERS, *BY_DEFINITION} - {"NonZero"})

_ALL_BUT_THE_FIRST = """
    AffineGrid BatchNormalization CastLike CenterCropPad Clip Conv ConvTranspose CumSum Dropout
    Expand GroupNormalization InstanceNormalization LayerNormalization OneHot Pad Reshape Resize
    Slice Split Squeeze Tile TopK Unsqueeze Upsample
"""
_CONSTANT = dict.fromkeys(_ALL_BUT_THE_FIRST.split(), slice(1, None))
_CONSTANT |= {name: slice(1, None) for name in CLAIMED if name.startswith("Reduce")}
_CONSTANT |= {"ScatterND": slice(1, 2), "ConstantOfShape": slice(None), "Range": slice(None)}
"""The cases make every input a run-time one. These are constants, as they are in a model."""


@functools.cache
def cases():
    """Those of one node, of an operator that trtdsl claims."""
    from onnx.backend.test.case import node

    node._TargetOpType = None
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        found = node.collect_testcases()
    return {
        case.name: case
        for case in found
        if len(nodes := case.model.graph.node) == 1
        and nodes[0].op_type in CLAIMED
        and "_expanded" not in case.name
    }


def kind_of(name):
    return cases()[name].model.graph.node[0].op_type


def _array(value):
    return numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def write(name, path):
    """Save the case's model. Returns its run-time inputs and the expected results."""
    model = onnx.ModelProto.FromString(cases()[name].model.SerializeToString())
    graph, (inputs, expected) = model.graph, cases()[name].data_sets[0]
    feed = {port.name: _array(x) for port, x in zip(graph.input, inputs, strict=True)}
    for key in filter(None, graph.node[0].input[_CONSTANT.get(kind_of(name), slice(0))]):
        graph.initializer.append(numpy_helper.from_array(np.asarray(feed.pop(key)), key))
        graph.input.remove(next(port for port in graph.input if port.name == key))
    if not feed:  # which a network needs
        graph.input.append(onnx.helper.make_tensor_value_info("idle", onnx.TensorProto.FLOAT, [1]))
        feed["idle"] = np.zeros(1, np.float32)
    onnx.save(model, path)
    return feed, list(map(_array, expected))


def matches(name, results, expected):
    """By the case's own tolerances. In bfloat16 they are those of ONNX's runner."""
    case = cases()[name]
    for result, wanted in zip(listed(results), map(np.asarray, expected), strict=True):
        dtype = "float32" if wanted.dtype == np.float64 else wanted.dtype
        if (result.shape, result.dtype) != (wanted.shape, dtype):
            return False
        rtol = max(case.rtol, 2**-6) if wanted.dtype.name == "bfloat16" else case.rtol
        if wanted.dtype.kind in "biu":
            rtol = 0
        if not np.allclose(result.astype(float), wanted.astype(float), rtol, case.atol, True):
            return False
    return True


def network(path):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "TensorRT has no float64")
        return from_onnx(path)


def is_right(name, net, feed, expected):
    """On the reference, both as it was read and as TensorRT gets it."""
    return all(matches(name, form.evaluate(feed), expected) for form in (net, as_built(net)))


def ours(name, path):
    feed, expected = write(name, path)
    try:
        agrees = is_right(name, net := network(path), feed, expected)
    except TrtDslError:
        return "refused"
    try:
        net.build_engine(precision="fp32", verify=False, cache=False)
    except TrtDslError:
        return "not built"
    return "right" if agrees else "different"


def parsers(name, path):
    """Whether it gives an engine. Only a GPU could tell whether that is right."""
    write(name, path)
    release = find_release()
    builder = release.trt.Builder(release.logger)
    parsed = release.new_network(builder)
    parser = release.trt.OnnxParser(parsed, release.logger)
    if not parser.parse_from_file(str(path)):
        return "refused"
    config = builder.create_builder_config()
    release.configure(config, False, False, False, False)
    return "built" if builder.build_serialized_network(parsed, config) else "refused"


def _each(way, path):
    """In a process of its own, as a builder may crash."""
    pool = None
    for name in cases():
        pool = pool or ProcessPoolExecutor(1, multiprocessing.get_context("fork"))
        try:
            yield name, pool.submit(way, name, path).result()
        except BrokenProcessPool:
            pool = None
            yield name, "crashed"


def main():
    print(f"onnx {onnx.__version__}: {len(cases())} cases of {len(CLAIMED)} operators")
    with tempfile.TemporaryDirectory() as folder:
        outcomes = {way: dict(_each(way, Path(folder, "case.onnx"))) for way in (ours, parsers)}
    for way, found in outcomes.items():
        print(way.__name__, dict(collections.Counter(found.values())))
    for name in cases():
        if (outcomes[ours][name] == "right") != (outcomes[parsers][name] == "built"):
            print(f"{name}: ours {outcomes[ours][name]}, the parser's {outcomes[parsers][name]}")


if __name__ == "__main__":
    main()
