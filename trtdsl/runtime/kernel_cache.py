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

_MOST_SAVED_SHAPES = 8
_MOST_NEW_SHAPES = 32
"""Compiling for a shape keeps some 100 MB of host memory, for as long as the kernels are kept."""


class KernelCache:
    def __init__(self, entry: CacheEntry) -> None:
        self.lock = threading.RLock()
        self._entry = entry
        self._cache: Any = None
        self._was_read = False
        self._known_shapes: set[Hashable] = set()
        self._new_shapes = 0

    @property
    def is_overgrown(self) -> bool:
        """A shape counts only once, so a set of them that keeps coming back stays compiled."""
        return self._new_shapes >= _MOST_NEW_SHAPES

    def saved(self) -> bytes:
        return self._entry.read() or b""

    def attach_to(self, runtime_config: Any, bundled: bytes) -> Any:
        """Returns what has to be kept for as long as the config."""
        with self.lock:
            if self._cache is None:
                self._cache = runtime_config.create_runtime_cache()
                if saved := self.saved() or bundled:
                    self._was_read = bool(self._cache.deserialize(saved))
            runtime_config.set_runtime_cache(self._cache)
            return self._cache

    def start_again(self) -> None:
        """From those on disk. The present ones go with the last plan that was loaded with them."""
        with self.lock:
            self._cache, self._new_shapes = None, 0

    def are_complete(self, shapes: Hashable) -> bool:
        """For a plan of these fixed shapes. What was read has all, and needn't be saved again."""
        with self.lock:
            if self._was_read:
                self._known_shapes.add(shapes)
            return shapes in self._known_shapes

    def have_run(self, shapes: Hashable) -> None:
        """New shapes may compile new kernels. They are saved at the 1st, 2nd, 4th and 8th."""
        with self.lock:
            if shapes not in self._known_shapes:
                self._known_shapes.add(shapes)
                self._new_shapes += 1
                count = len(self._known_shapes)
                if (
                    count.bit_count() == 1
                    and count <= _MOST_SAVED_SHAPES
                    and self._cache is not None
                ):
                    self._entry.write(bytes(self._cache.serialize()))


_alive: weakref.WeakValueDictionary[Hashable, KernelCache] = weakref.WeakValueDictionary()


def kernel_cache_of(plan: bytes, release: Release, gpu: Gpu) -> KernelCache:
    return _recent(cache_folder(), release, str(gpu), len(plan), zlib.crc32(plan))


@functools.lru_cache(4)
def _recent(folder: Path, *key: Hashable) -> KernelCache:
    """They outlive their engines, as TensorRT-RTX leaks each time it reads or writes them."""
    return _alive.setdefault((folder, *key), KernelCache(CacheEntry("kernels", *key)))
