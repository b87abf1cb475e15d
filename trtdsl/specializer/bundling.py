"""An engine's programs into a bundle, and out of one on a machine that may differ."""

import dataclasses

from trtdsl.backend.release import Release, find_release, release_for
from trtdsl.compile.origin import Origin
from trtdsl.compile.pipeline import build
from trtdsl.errors import TrtDslError, warn
from trtdsl.files import PathLike
from trtdsl.graph.saving import decoding
from trtdsl.program.bundle import Bundle, read_bundle, write_bundle
from trtdsl.program.program import Program
from trtdsl.runtime.cuda import find_gpu, gpu_name, has_gpu
from trtdsl.runtime.executor import Executor
from trtdsl.runtime.kernel_cache import kernel_cache_of
from trtdsl.specializer.dispatcher import Dispatcher, is_wanted
from trtdsl.specializer.table import MAX_PROGRAMS


def save_bundle(dispatcher: Dispatcher, origin: Origin, path: PathLike) -> None:
    dispatcher.ask_for([], wait=True)
    main, device = dispatcher.main.program, dispatcher.main.device
    main = dataclasses.replace(main, gpu=main.gpu or gpu_name(device))
    fixed = {key: _with_kernels(each, device) for key, each in dispatcher.fixed_programs().items()}
    write_bundle(path, Bundle(*origin.encode(), _with_kernels(main, device), fixed))


def load_bundle(path: PathLike, device: int, specialize: bool | None) -> Dispatcher:
    bundle = read_bundle(path)
    with decoding(path):
        origin = Origin.decode(bundle.header, bundle.tensors, device=device)
    main, release, gpu = bundle.main, _release_like(origin), gpu_name(device)
    fixed = {} if is_wanted(specialize) is False else bundle.fixed
    is_other_gpu = gpu and main.gpu not in ("", gpu)
    if main.description.release == str(release) and not is_other_gpu:
        executor = Executor(main.with_metadata(origin.metadata), device)
        return Dispatcher(executor, origin, specialize, fixed)

    there, here = (
        f"{name} on {card}" if is_other_gpu else name
        for name, card in ((main.description.release, main.gpu), (release, gpu))
    )
    warn(
        f"{path} is for {there}, so it is built again from its network for {here}. Save the engine "
        "again to load it sooner."
    )
    origin = origin.with_options(tensorrt=release.kind)
    dispatcher = Dispatcher(build(*origin.dynamic(), origin.metadata), origin, specialize)
    dispatcher.ask_for(list(fixed)[:MAX_PROGRAMS], wait=False)
    return dispatcher


def _release_like(origin: Origin) -> Release:
    """Of the kind that it was built with, if that is installed."""
    try:
        return origin.options.release
    except TrtDslError:
        return find_release()


def _with_kernels(program: Program, device: int) -> Program:
    if not has_gpu() or program.stages or not program.is_jit or program.gpu != gpu_name(device):
        return program
    saved = kernel_cache_of(program.plan, release_for(program.plan), find_gpu(device)).saved()
    return dataclasses.replace(program, kernels=saved or program.kernels)
