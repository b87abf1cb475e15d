import re
from collections import Counter

import numpy as np
import onnx
import pytest

from tests.frontends.onnx import conformance
from tests.frontends.onnx.conformance import CLAIMED, cases, kind_of
from tests.support.checks import ROOT, run_poisoned
from trtdsl import TrtDslError

PAGE = (ROOT / "docs/onnx.md").read_text()

DIFFERENT = (
    "logsoftmax_small_log_probability_float(32|64)|mod_float_edge_cases"
    "|3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"
)
"""The cases that docs/onnx.md explains."""
REFUSALS = {
    "An engine has no|only tensors": "type",
    "would be empty|can be 0|parts \\(0, 0, 0\\)": "empty",
    "training mode": "training",
    "Its reduction|For integers, its exponent": "form",
}


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    path, found = tmp_path_factory.mktemp("cases") / "case.onnx", {}
    for name in cases():
        feed, expected = conformance.write(name, path)
        try:
            is_right = conformance.is_right(name, conformance.network(path), feed, expected)
            found[name] = "right" if is_right else "different"
        except TrtDslError as error:
            causes = (cause for words, cause in REFUSALS.items() if re.search(words, str(error)))
            found[name] = next(causes, str(error))
    return found


def test_each_case_is_right_or_refused_for_a_known_cause(outcomes):
    known = {"right", *REFUSALS.values()}
    others = {name: outcome for name, outcome in outcomes.items() if outcome not in known}
    assert others == {name: "different" for name in cases() if re.search(DIFFERENT, name)}


def test_each_claimed_operator_passes_cases(outcomes):
    assert {kind_of(name) for name, each in outcomes.items() if each == "right"} == set(CLAIMED)
    assert {each for name, each in outcomes.items() if kind_of(name) == "Resize"} == {"right"}


def test_the_manual_has_the_operators_and_the_counts(outcomes):
    listed = PAGE.split("## Operators")[1].split("\n\n")[1]
    assert sorted(re.findall(r"`(\w+)`", listed)) == CLAIMED
    if f"onnx {onnx.__version__} " in PAGE:
        for count in (len(outcomes), *Counter(outcomes.values()).values()):
            assert re.search(rf"\b{count}\b", PAGE.split("## Conformance")[1])


@pytest.mark.slow
def test_each_right_case_builds(outcomes, tmp_path):
    for name in (name for name, outcome in outcomes.items() if outcome == "right"):
        assert conformance.ours(name, tmp_path / "case.onnx") == "right", name


@pytest.mark.gpu
@pytest.mark.parametrize("kind", ["Resize", "AveragePool", "ConvTranspose", "Pad", "Einsum"])
def test_on_the_gpu(kind, outcomes, tmp_path):
    for name in (n for n, outcome in outcomes.items() if (outcome, kind_of(n)) == ("right", kind)):
        feed, (expected,) = conformance.write(name, path := tmp_path / "case.onnx")
        engine = conformance.network(path).build_engine(None, "fp32", tf32=False, verify=False)
        (result,) = run_poisoned(engine, *feed.values())
        wide = (np.asarray(x).astype(float) for x in (result, expected))
        np.testing.assert_allclose(*wide, cases()[name].rtol, 2e-5, err_msg=name)
