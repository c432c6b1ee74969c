"""Which instructions the kernels may use."""

import platform

import llvmlite.binding as llvm

# Widest first: LLVM's processor, its extra features, and what /proc/cpuinfo must list. Levels, and not the exact
# processor, let one installation run on a family of machines.
V3 = "avx2 fma bmi2 f16c"
X86_LEVELS = (
    ("x86-64-v4", "+avx512vnni,-prefer-256-bit", f"{V3} avx512f avx512bw avx512dq avx512vl avx512_vnni"),
    ("x86-64-v3", "+avxvnni", f"{V3} avx_vnni"),
    ("x86-64-v3", "", V3),
)


def choose(portable: bool) -> tuple[str, str, str]:
    """Returns the best level that this processor has; `portable` leaves out the dot product extensions."""
    if platform.machine() != "x86_64":
        return "generic", "", ""
    host = llvm.get_host_cpu_features()
    for level in X86_LEVELS[2 * portable :]:
        if all(host.get(flag.replace("_", "")) for flag in level[2].split()):
            return level
    return "x86-64", "", ""
