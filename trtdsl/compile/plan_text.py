"""Finding TensorRT-RTX's faults in a plan, which holds its schedule and CUDA source as text.

Which layers share a kernel, or come to nothing, can't be foreseen from the network.
"""

import re

_OUTPUTS = re.compile(rb"\n  outputs=\{(.*)\}\n")
_CALL = re.compile(rb" fqn=(\w+) args=\{([^}]*)\}[^\n]*? output_args=\{([^}]*)\}")
_KERNEL = re.compile(rb'extern "C" __global__ void (?:__launch_bounds__\S* )?(\w+)\(([^)]*)\)\n\{')
_MOST_SOURCE = 4_000_000
"""Bytes in one kernel. RetinaNet's largest has 1.9 MB, and one of 7 MB compiles for minutes."""
_SHARED_MEMORY = re.compile(rb" stream=\d+ shmem=(\d+)")
_NEARLY_ALL = range(47 * 1024 + 1, 48 * 1024 + 1)


def drops_a_result(plan: bytes) -> bool:
    """Whether a result's pointer goes unused, or two outputs are one."""
    outputs = [re.findall(rb'"(.*?)" ', names) for names in _OUTPUTS.findall(plan)]
    if any(len(set(names)) < len(names) for names in outputs):
        return True
    calls = {name: (given.split(), made.split()) for name, given, made in _CALL.findall(plan)}
    for kernel in _KERNEL.finditer(plan):
        given, made = calls.get(kernel[1], ([], []))
        parameters = [parameter.split()[-1] for parameter in kernel[2].split(b",")]
        if len(made) > 1 and len(given) == len(parameters):
            body = _body(kernel)
            if not all(re.search(name + rb"\b", body) for name in parameters[-len(made) :]):
                return True
    return False


def has_a_huge_kernel(plan: bytes) -> bool:
    return any(len(_body(kernel)) > _MOST_SOURCE for kernel in _KERNEL.finditer(plan))


def overfills_shared_memory(plan: bytes) -> bool:
    """Whether a kernel takes nearly all of the 48 KiB that it can have without asking for more.

    That leaves out the 128 bytes or more that each of its reductions adds, and its launch fails.
    """
    return any(int(size) in _NEARLY_ALL for size in _SHARED_MEMORY.findall(plan))


def _body(kernel: re.Match[bytes]) -> bytes:
    return kernel.string[kernel.end() : kernel.string.find(b"\n}\n", kernel.end())]
