"""Where in the cache a result of compiling goes: under all that decides it."""

import os
import weakref

from trtdsl.backend import plugins
from trtdsl.cache import CacheEntry
from trtdsl.compile.options import Options
from trtdsl.graph.graph import Graph
from trtdsl.graph.saving import can_be_saved, fingerprint
from trtdsl.ops.plugin_layer import Plugin
from trtdsl.version import CODE_DIGEST

_fingerprints: weakref.WeakKeyDictionary[Graph, str] = weakref.WeakKeyDictionary()


def entry_for(
    section: str, graph: Graph, options: Options, *more: object, weights: bool = True
) -> CacheEntry | None:
    """None with the cache off, or if code that we can't see has a say in the result."""
    runs_users_plugin = (
        options.release.capabilities.plugins
        and plugins.has_users_creators()
        and any(isinstance(node.op, Plugin) for node in graph.layers)
    )
    if not options.cache or not can_be_saved(graph) or runs_users_plugin:
        return None
    if weights and graph not in _fingerprints:
        _fingerprints[graph] = fingerprint(graph)
    network = _fingerprints[graph] if weights else fingerprint(graph, weights=False)
    builder = str(options.release), str(options.builder_gpu), os.getenv("NVIDIA_TF32_OVERRIDE")
    deciding = options.deciding, options.target_gpu
    return CacheEntry(section, CODE_DIGEST, network, builder, *deciding, *more)
