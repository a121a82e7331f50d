"""Compiles the (source, name) pairs in a JSON file with NVRTC, which needs no GPU, and prints what each one uses.

The architectures follow the file's name.
"""

import json
import os
import re
import sys
from pathlib import Path

from cuda.bindings import nvrtc

# The first two are what CuPy passes.
OPTIONS = [b"-std=c++17", b"-ftz=true", b"--ptxas-options=-v"]


def checked(status, *values):
    assert status == nvrtc.nvrtcResult.NVRTC_SUCCESS, status
    return values[0] if values else None


def compile_kernel(source, name, architecture):
    program = checked(*nvrtc.nvrtcCreateProgram(source.encode(), f"{name}.cu".encode(), 0, [], []))
    options = [*OPTIONS, f"-arch={architecture}".encode()]
    (status,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
    log = bytearray(checked(*nvrtc.nvrtcGetProgramLogSize(program)))
    checked(*nvrtc.nvrtcGetProgramLog(program, log))
    text = log.decode()
    assert status == nvrtc.nvrtcResult.NVRTC_SUCCESS, text
    assert f"entry function '{name}' for '{architecture}'" in text, text
    return {
        "name": name,
        "architecture": architecture,
        "bytes": checked(*nvrtc.nvrtcGetCUBINSize(program)),
        "registers": int(re.search(r"Used (\d+) registers", text)[1]),
        "shared": sum(map(int, re.findall(r"(\d+) bytes smem", text))),
        "spilled": sum(map(int, re.findall(r"(\d+) bytes (?:spill|stack)", text))),
        "warnings": re.findall(r".*warning(?!: Architectures prior).*", text),  # CUDA 12 says that of the V100
    }


if __name__ == "__main__":
    os.environ["CUDA_CACHE_DISABLE"] = "1"  # a cached kernel comes with no report
    kernels = json.loads(Path(sys.argv[1]).read_text())
    print(json.dumps([compile_kernel(*kernel, arch) for kernel in kernels for arch in sys.argv[2:]]))
