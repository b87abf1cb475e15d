"""The release of trtdsl, and which code this process is running."""

import hashlib
from pathlib import Path

__version__ = "0.1.0"


def _digest_of_code() -> str:
    folder, digest = Path(__file__).parent, hashlib.sha256(__version__.encode())
    for path in sorted(folder.rglob("*.py")):
        digest.update(repr((path.relative_to(folder).as_posix(), path.read_bytes())).encode())
    return digest.hexdigest()


CODE_DIGEST = _digest_of_code()
"""Taken at import, as the files may change while the process runs."""
