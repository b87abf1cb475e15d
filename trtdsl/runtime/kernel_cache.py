"""The kernels that TensorRT-RTX has compiled for a plan, kept in memory and on disk."""

import functools
import threading
import weakref
import zlib
from collections.abc import Hashable
from pathlib import Path
from typing import Any

from trtdsl.backend.release import Release
from trtdsl.cache import CacheEntry, cache_folder
from trtdsl.runtime.cuda import Gpu


class KernelCache:
    def __init__(self, entry: CacheEntry) -> None:
        self.lock = threading.RLock()
        self._entry = entry
        self._cache: Any = None
        self._was_read = False
        self._known_shapes: set[Hashable] = set()

    def saved(self) -> bytes:
        return self._entry.read() or b""

    def attach_to(self, runtime_config: Any, bundled: bytes) -> None:
        with self.lock:
            if self._cache is None:
                self._cache = runtime_config.create_runtime_cache()
                if saved := self.saved() or bundled:
                    self._was_read = bool(self._cache.deserialize(saved))
            runtime_config.set_runtime_cache(self._cache)

    def are_complete(self, shapes: Hashable) -> bool:
        """For a plan of these fixed shapes. What was read has all, and needn't be saved again."""
        with self.lock:
            if self._was_read:
                self._known_shapes.add(shapes)
            return shapes in self._known_shapes

    def have_run(self, shapes: Hashable) -> None:
        """New shapes may compile new kernels. They are saved at the 1st, 2nd, 4th and so on."""
        with self.lock:
            if shapes not in self._known_shapes:
                self._known_shapes.add(shapes)
                if len(self._known_shapes).bit_count() == 1:
                    self._entry.write(bytes(self._cache.serialize()))


_alive: weakref.WeakValueDictionary[Hashable, KernelCache] = weakref.WeakValueDictionary()


def kernel_cache_of(plan: bytes, release: Release, gpu: Gpu) -> KernelCache:
    return _recent(cache_folder(), release, str(gpu), len(plan), zlib.crc32(plan))


@functools.lru_cache(4)
def _recent(folder: Path, *key: Hashable) -> KernelCache:
    """They outlive their engines, as TensorRT-RTX leaks each time it reads or writes them."""
    return _alive.setdefault((folder, *key), KernelCache(CacheEntry("kernels", *key)))
