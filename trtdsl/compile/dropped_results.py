"""Finding a TensorRT-RTX fault in a plan: a result that is never written.

Which layers share a kernel, or come to nothing, can't be foreseen. But a plan holds its schedule
and its kernels' CUDA source as text. There a result's pointer goes unused, or two outputs are one.
"""

import re

_OUTPUTS = re.compile(rb"\n  outputs=\{(.*)\}\n")
_CALL = re.compile(rb" fqn=(\w+) args=\{([^}]*)\}[^\n]*? output_args=\{([^}]*)\}")
_KERNEL = re.compile(rb'extern "C" __global__ void (?:__launch_bounds__\S* )?(\w+)\(([^)]*)\)\n\{')


def drops_a_result(plan: bytes) -> bool:
    outputs = [re.findall(rb'"(.*?)" ', names) for names in _OUTPUTS.findall(plan)]
    if any(len(set(names)) < len(names) for names in outputs):
        return True
    calls = {name: (given.split(), made.split()) for name, given, made in _CALL.findall(plan)}
    for kernel in _KERNEL.finditer(plan):
        given, made = calls.get(kernel[1], ([], []))
        parameters = [parameter.split()[-1] for parameter in kernel[2].split(b",")]
        if len(made) > 1 and len(given) == len(parameters):
            body = plan[kernel.end() : plan.find(b"\n}\n", kernel.end())]
            if not all(re.search(name + rb"\b", body) for name in parameters[-len(made) :]):
                return True
    return False
