"""Telling what a file is from its content, whatever its name says."""

import zipfile
from pathlib import Path
from typing import Literal

from trtdsl.errors import TrtDslError
from trtdsl.files import read_file

Container = Literal["safetensors", "torch-zip", "torch-legacy"]

_LEGACY_MAGIC = (0x1950A86A20F9469CFC6C).to_bytes(10, "little")
_SAVE_STATE_DICT = "Save the PyTorch model with torch.save(model.state_dict(), path) and use that."
_FETCH_AGAIN = "Download or copy it again."


def sniff(path: Path) -> Container:
    """The container that holds the tensors of `path`. Any other file is refused by name."""
    head = read_file(path, 512)
    if is_safetensors(head):
        return "safetensors"
    if head.startswith(b"PK\x03\x04"):
        _check_zip(path)
        return "torch-zip"
    if head.startswith(b"\x80") and _LEGACY_MAGIC in head[:32]:
        return "torch-legacy"
    raise TrtDslError(f"{path} is {_describe(head)}")


def is_safetensors(head: bytes) -> bool:
    return head[8:9] == b"{" and head[4:8] == bytes(4)


def _check_zip(path: Path) -> None:
    try:
        with zipfile.ZipFile(path) as archive:
            names = {name.partition("/")[2] for name in archive.namelist()}
    except (zipfile.BadZipFile, ValueError, NotImplementedError, OSError):
        raise TrtDslError(f"{path} is cut off or damaged. {_FETCH_AGAIN}") from None
    if "constants.pkl" in names:
        raise TrtDslError(
            f"{path} is a TorchScript file, which holds code. If you trust it, save its weights "
            "with torch.save(torch.jit.load(path).state_dict(), new_path) and use those. "
            "For the whole model, export its module with torch.export.save, as a .pt2 file."
        )
    if "data.pkl" not in names:
        raise TrtDslError(
            f"{path} is a zip archive, but not a PyTorch checkpoint. If one is inside, unzip it."
        )


def _describe(head: bytes) -> str:
    text = head.removeprefix(b"\xef\xbb\xbf").lstrip().lower()
    if not head:
        return f"empty. {_FETCH_AGAIN}"
    if text.startswith(b"version https://git-lfs"):
        return "a Git LFS pointer, not the file itself. Run `git lfs pull` in its repository."
    if text.startswith(b"<"):
        return "an HTML or XML page, probably a failed download. Fetch the file's direct link."
    if head[:1] == b"\x08" and head[2:3] in (b"\x12", b"\x1a", b"\x28", b"\x32", b"\x3a", b"\x42"):
        return f"an ONNX model, and trtdsl builds from checkpoints. {_SAVE_STATE_DICT}"
    if head[1:4] == b"trt":
        return "a TensorRT engine. Open it with trtdsl.load_engine."
    if head.startswith(b"\x1f\x8b"):
        return "compressed with gzip. Unpack it first."
    return f"neither safetensors nor a PyTorch checkpoint. {_SAVE_STATE_DICT}"
