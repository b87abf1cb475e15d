import numpy as np
import pytest

from tests.support.checks import network
from trtdsl import TrtDslError, TrtDslWarning
from trtdsl.vision import Predictor, for_frames

FRAME = np.zeros((4, 4, 3), np.uint8)
NAMES = ["no", "007", "C# mur à 2", "#"]


def model(classes=4):
    return network(lambda x: x[:, :1].expand(-1, classes, -1, -1), ("n", 3, "h", "w"))


def names_of(net, **options):
    return Predictor(net, reference=True, **options)(FRAME).names


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("a.txt", "# classes\r\nno # the first\r\n\r\n 007\r\nC# mur à 2\r\n#\r\n\r\n"),
        ("data.yaml", "path: ..\nnc: 4\nnames: [no, 007, C# mur à 2, '#']  # four\n"),
        ("data.YML", "names:\n  1: 007\n  0: no\n  3: '#'\n  2: C# mur à 2\n"),
        ("a.json", '{"1": "007", "0": "no", "2": "C# mur à 2", "3": "#"}'),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files(tmp_path, file, text, encoding):
    (tmp_path / file).write_bytes(text.encode(encoding))
    assert names_of(model(), names=tmp_path / file) == NAMES


@pytest.mark.parametrize(
    "names", [tuple(NAMES), np.array(NAMES), ", ".join(NAMES), dict([*enumerate(NAMES)][::-1])]
)
def test_values(names):
    assert names_of(model(), names=names) == NAMES
    assert names_of(for_frames(model()), names=names) == NAMES


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ([*NAMES, "e"], "5 class names .* for 4 classes"),
        (NAMES[1:], "3 class names .* for 4 classes"),
        (dict(enumerate(NAMES, 1)), "no class 0"),
        (5, "a name for each class"),
        (set(NAMES), "a name for each class"),
    ],
)
def test_names_that_might_be_shifted(names, message):
    for net in (model(), for_frames(model())):
        with pytest.raises(TrtDslError, match=message):
            Predictor(net, names=names)


@pytest.mark.parametrize("text", ["", "names: [a, b", "path: here", "names: 4"])
def test_a_yaml_with_no_names(tmp_path, text):
    (tmp_path / "data.yaml").write_text(text)
    with pytest.raises(TrtDslError, match=r"data\.yaml"):
        Predictor(model(), names=tmp_path / "data.yaml")


def test_one_name_is_the_foregrounds():
    assert names_of(model(1), names="crack") == ["background", "crack"]


def test_names_from_before_an_edit():
    net = model(2)
    net.metadata["names"] = NAMES
    with pytest.warns(TrtDslWarning, match="4 class names .* for 2 classes"):
        assert not names_of(net)
