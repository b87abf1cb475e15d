"""`trtdsl inspect`."""

from pathlib import Path

from trtdsl.cli import options as o
from trtdsl.engine import executor_of, load_engine
from trtdsl.graph.spec import show
from trtdsl.program.plan_file import written_by
from trtdsl.program.shapes import show_shapes
from trtdsl.runtime.cuda import has_gpu
from trtdsl.vision.fitting import recipe_for


def inspect(engine: Path, libraries: o.Libraries = None) -> None:
    loaded = load_engine(engine)
    program = executor_of(loaded).program
    about = program.description
    facts = {
        "Built by": about.release or written_by(program.plan) or "another tool",
        "For": about.gpu,
        "Precision": about.precision,
        "Size": f"{len(program.plan) / 1e6:.1f} MB",
        "Rewrites": ", ".join(about.rewrites),
        "Plugins": ", ".join(f"{name} {version}" for name, version, _ in about.plugins)
        or (about.release and "none"),
        "Kernels": ", ".join(program.kernel_names),
        "Refittable": "yes" if about.structure else "",
        "Specialized": "; ".join(show_shapes(each.shapes or ()) for each in loaded.programs[1:]),
        "Frames": loaded.metadata.get("frames") and recipe_for(loaded, {}).preprocessing,
        "Metadata": ", ".join(loaded.metadata),
    }
    for name, text in facts.items():
        if text:
            print(f"{name:<11} {text}")
    if about.inputs or has_gpu():
        for side, ports in (("Input", loaded.inputs), ("Output", loaded.outputs)):
            for name, port in ports.items():
                print(f"{side:<11} {name} {port.dtype} {show(port.shape)}")
                for shapes in port.ranges if -1 in port.shape else ():
                    print(f"{'':<11}   {shapes}, tuned for {show(shapes.opt)}")
    if not has_gpu():
        print("The rest, and the layers, show only with a GPU to load the engine on.")
        return
    layers = executor_of(loaded).plan.layer_names()
    print(f"{'Layers':<11} {len(layers)}", *(f"  {name}" for name in layers), sep="\n")
