"""The steps that a Predictor takes round an engine, as a plain plan for each side of it."""

import math
from typing import Any

from trtdsl.backend.release import release_for
from trtdsl.engine import Engine, executor_of
from trtdsl.errors import TrtDslError
from trtdsl.graph.size import Shape, maximum
from trtdsl.graph.tensor import Tensor
from trtdsl.network import Network
from trtdsl.program.shapes import Port, Range
from trtdsl.vision.channels import TO_FIRST, TO_LAST, is_channels_last, ports_of
from trtdsl.vision.frames import plain
from trtdsl.vision.recipe import Recipe
from trtdsl.vision.tasks import task_for
from trtdsl.vision.tasks.task import View

_LARGEST, _USUAL = (4096, 4096), (1080, 1920)
"""Of frames that are resized."""


def stages_of(engine: Engine, recipe: Recipe) -> dict[str, Engine]:
    """In the order they run. An engine of `for_frames` needs no others."""
    if engine.metadata.get("frames"):
        return {"model": engine}
    shapes, release = range_of(engine, recipe), release_for(engine.plan)
    sides = (_USUAL, _LARGEST) if recipe.size else (shapes.opt[2:], shapes.max[2:])
    ranges = {"frames": Range(*((shapes.min[0], *each, 3) for each in ((1, 1), *sides)))}
    options: dict[str, Any] = {"tensorrt": release.kind, "device": engine.device}
    options["compute_capability"] = executor_of(engine).program.description.compute_capability
    options |= {} if release.capabilities.jit else {"optimization_level": 0}

    def built(net: Network) -> Engine:
        own = {name: ranges[name] for name in net.inputs}
        return net.build_engine(own, "fp32", specialize=False, **options)

    stages = {"before": built(before(engine, recipe)), "model": engine}
    if recipe.head == "retinanet":
        return stages
    ranges["result"] = _result_range(engine, recipe)
    return stages | {"after": built(after(engine, recipe))}


def range_of(engine: Engine, recipe: Recipe) -> Range:
    """The optimization profile that takes one frame best, with the channels first."""
    (x,) = ports_of(engine)[0].values()
    size = None if engine.metadata.get("frames") else recipe.size
    fitting: list[Range] = [r for r in x.ranges if not size or r.holds((*r.min[:2], *size))]
    if not fitting:
        raise TrtDslError(
            f"The engine takes {' or '.join(map(str, x.ranges))}, and not the size {size}. Give "
            "another, as in --frame size=512."
        )
    return min(fitting, key=lambda shapes: (shapes.min[0], -math.prod(shapes.max[1:])))


def keeps_size(engine: Engine, recipe: Recipe) -> bool:
    """Whether `after` assumes an output of the input's size, which the plan doesn't state."""
    return recipe.is_dense and -1 in _result(engine).shape[1:]


def before(engine: Engine, recipe: Recipe) -> Network:
    """From "frames" to the engine's input, which it calls "prepared"."""
    net, shapes, (port,) = Network(), range_of(engine, recipe), ports_of(engine)[0].values()
    frames = _frames(net, shapes)
    fed: Shape = tuple(recipe.size or frames.shape[1:3])
    if not recipe.size and recipe.is_dense:
        steps = [math.lcm(step, recipe.stride) for step in port.multiples[2:]]
        axes = zip(fed, steps, shapes.min[2:], strict=True)
        fed = tuple(maximum((n + step - 1) // step * step, low) for n, step, low in axes)
    x = task_for(recipe).before(frames, port.shape[1], fed)
    net.output("prepared", (x.permute(TO_LAST) if is_channels_last(engine) else x).to(port.dtype))
    return plain(net)


def after(engine: Engine, recipe: Recipe) -> Network:
    """From the engine's first output, which it calls "result", to the outputs of `for_frames`."""
    net, shapes = Network(), _result_range(engine, recipe)
    frame = () if recipe.task == "classify" else _frames(net, shapes).shape[1:3]
    ends = enumerate(zip(shapes.min, shapes.max, strict=True))
    sizes = [low if low == high else f"size{axis}" for axis, (low, high) in ends]
    y = net.input("result", sizes, _result(engine).dtype).to("float32")
    y = y.permute(TO_FIRST) if _is_turned(engine) else y
    scale = int(y.shape[2]) / recipe.size[0] if recipe.is_dense and recipe.size else 1
    view = View(frame, tuple(recipe.size or y.shape[2:]), scale)
    for name, result in task_for(recipe).after({"result": y}, view).items():
        net.output(name, result)
    return plain(net)


def _frames(net: Network, shapes: Range) -> Tensor:
    return net.input("frames", (shapes.min[0], "h", "w", 3), "uint8")


def _result(engine: Engine) -> Port:
    port: Port = next(iter(ports_of(engine)[1].values()))
    return port


def _is_turned(engine: Engine) -> bool:
    return _result(engine) is not next(iter(engine.outputs.values()))


def _result_range(engine: Engine, recipe: Recipe) -> Range:
    """A detector's count of candidates is bounded by three anchors at every stride from 4."""
    shapes, declared = range_of(engine, recipe), _result(engine).shape[1:]
    seen = [recipe.size or corner[2:] for corner in shapes.corners]
    pixels, corners = math.prod(seen[2]), []
    for sides, count in zip(seen, (1, pixels // 48 + 1, pixels // 4 + 1), strict=True):
        bounds = (0, *sides) if recipe.is_dense else (count,) * len(declared)
        shape = (shapes.min[0], *(n if n > 0 else b for n, b in zip(declared, bounds, strict=True)))
        corners.append(tuple(shape[axis] for axis in TO_LAST) if _is_turned(engine) else shape)
    return Range(corners[0], corners[1], corners[2])
