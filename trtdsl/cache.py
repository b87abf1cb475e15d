"""The cache on disk, which keeps what TensorRT takes long to work out."""

import hashlib
import os
import zlib
from contextlib import suppress
from pathlib import Path

import platformdirs

from trtdsl.errors import TrtDslError, warn
from trtdsl.files import write_file

_MAX_BYTES = 2**31
"""For each section."""


def cache_folder() -> Path:
    return Path(os.environ.get("TRTDSL_CACHE") or platformdirs.user_cache_dir("trtdsl"))


class CacheEntry:
    """One file of the cache. A damaged one counts as absent, and the least used make room."""

    def __init__(self, section: str, *key: object) -> None:
        self._path = cache_folder() / section / hashlib.sha256(repr(key).encode()).hexdigest()[:32]
        self._checksum = b""

    def read(self) -> bytes | None:
        with suppress(OSError), self._path.open("rb", buffering=0) as file:
            checksum, content = file.read(4), file.read()
            if checksum == _checksum(content):
                self._checksum = checksum
                with suppress(OSError):
                    os.utime(self._path)
                return content
        return None

    def write(self, content: bytes) -> None:
        if (checksum := _checksum(content)) == self._checksum:
            return
        self._checksum = checksum
        try:
            write_file(self._path, checksum + content)
        except TrtDslError as error:
            warn(f"Nothing is cached, so the next load is slow too. Set TRTDSL_CACHE. {error}")
        else:
            _trim(self._path.parent)


def _checksum(content: bytes) -> bytes:
    return zlib.crc32(content).to_bytes(4, "little")


def _trim(folder: Path) -> None:
    with suppress(OSError):  # another process may be trimming too
        total = 0
        for path in sorted(folder.iterdir(), key=lambda path: -path.stat().st_mtime):
            total += path.stat().st_size
            if total > _MAX_BYTES:
                path.unlink()
