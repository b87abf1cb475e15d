"""What the readers of zipped model files share: refusing damage quickly, with its cause."""

import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from trtdsl.errors import TrtDslError
from trtdsl.files import PathLike
from trtdsl.weights.limits import MAX_GROWTH, SPARE_BYTES

MAX_LAYERS = 100_000
MAX_JSON = 256 << 20


@contextmanager
def refusing_damage(path: PathLike, what: str) -> Iterator[None]:
    try:
        yield
    except (TrtDslError, Warning):
        raise
    except Exception as error:  # a damaged file can make its reader raise anything
        raise TrtDslError(
            f"{path} is cut off, damaged, or no {what} that trtdsl can read ({error!r:.200}). "
            "Download or copy it again, or save it anew."
        ) from error


def check_claim(path: Path, claimed: int) -> None:
    if claimed > MAX_GROWTH * path.stat().st_size + SPARE_BYTES:
        raise TrtDslError(
            f"{path} claims to hold {claimed:,} bytes, over {MAX_GROWTH} times its size, so it is "
            "damaged or holds far more than a model. Copy it again, or save it anew."
        )


def not_a(path: Path, head: bytes, what: str) -> TrtDslError:
    return TrtDslError(
        f"{path} is no {what}: it starts with {head[:24]!r}. If it is empty, a Git LFS pointer or "
        "a web page, download the file itself."
    )


@contextmanager
def open_archive(path: Path) -> Iterator[zipfile.ZipFile]:
    with zipfile.ZipFile(path) as archive:
        if archive.infolist()[0].header_offset:
            raise EOFError("it ends inside a member")  # which is a zip too, and was found instead
        check_claim(path, sum(info.file_size for info in archive.infolist()))
        yield archive


def read_member(archive: zipfile.ZipFile, name: str) -> bytes:
    """No more is unpacked than the archive's directory says."""
    info = archive.getinfo(name)
    if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise ValueError(f"{name} is compressed in an unusual way")
    if name.endswith(".json") and info.file_size > MAX_JSON:
        raise ValueError(f"{name} has {info.file_size:,} bytes")
    with archive.open(info) as member:
        return member.read(info.file_size)
