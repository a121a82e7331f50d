"""CUDA kernels on the CPU, in a process built with AddressSanitizer. See shim.h and server.h."""

import atexit
import hashlib
import itertools
import os
import platform
import subprocess
import tempfile
import threading
from pathlib import Path

import numpy as np

HERE = Path(__file__).parent
FLAGS = [
    *("-std=c++20", "-O2", "-g1", "-ffp-contract=off", "-Wall", "-Werror", "-Wno-unknown-pragmas"),
    *(
        ["-O3", "-DONE_ORDER"]  # for counting on large inputs, where the checks would take hours
        if os.environ.get("GPUCORRECT_STAND_IN_UNCHECKED")
        else ["-fsanitize=address,bounds,shift,signed-integer-overflow", "-fno-sanitize-recover=all"]
    ),
    *(["-mfma", "-fcf-protection=none"] if platform.machine() == "x86_64" else []),
]


class KernelFault(Exception):
    pass


def build(kernels, folder):
    """The program for `kernels`, which are (source, name) pairs. It is compiled only if `folder` lacks it."""
    parts = [
        f"namespace k{i} {{\n#define {name} {name}_{i}\n{source}\n#undef {name}\n}}"
        for i, (source, name) in enumerate(kernels)
    ]
    entries = ", ".join(f"k{i}::{name}_{i}" for i, (_, name) in enumerate(kernels))
    text = "\n".join(['#include "server.h"', *parts, f"int main() {{ return emulator::serve<{entries}>(); }}"])
    everything = [text, *FLAGS, *(header.read_text() for header in sorted(HERE.glob("*.h")))]
    program = Path(folder) / f"kernels-{hashlib.sha256(repr(everything).encode()).hexdigest()[:16]}"
    if not program.exists():
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            draft = Path(scratch) / "kernels"
            command = ["g++", *FLAGS, f"-I{HERE}", "-xc++", "-", "-o", draft]
            compiled = subprocess.run(command, input=text, capture_output=True, text=True)
            if compiled.returncode:
                raise KernelFault(compiled.stderr)
            draft.replace(program)
    return program


class Emulator:
    def __init__(self, kernels, folder):
        self._kernels, self._program = list(kernels), build(kernels, folder)
        self._lock, self._process = threading.Lock(), None
        atexit.register(self.close)

    def close(self):
        """Stop the process, and return what it had to report."""
        process, self._process = self._process, None
        return process.communicate()[1].decode() if process else ""

    def launch(self, source, name, n_blocks, n_threads, arguments):
        """Arguments are NumPy arrays and scalars."""
        if not (0 < n_blocks < 2**31 and 0 < n_threads <= 1024 and n_threads % 32 == 0):
            raise KernelFault(f"{name}: cannot launch {n_blocks} blocks of {n_threads} threads")
        number = self._kernels.index((source, name))
        with self._lock:
            if self._process is None:
                self._start()
            message, written = _encode(name, self._parameters[number], arguments)
            self._process.stdin.writelines([np.array([number, n_blocks, n_threads]).tobytes(), *message])
            self._process.stdin.flush()
            if self._process.stdout.read(1) != b".":
                raise KernelFault(f"{name}: {self.close()}")
            for array in written:
                self._process.stdout.readinto(array.reshape(-1).view(np.uint8))

    def _start(self):
        options = "detect_leaks=0:detect_stack_use_after_return=0:redzone=256:quarantine_size_mb=16"
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        self._process = subprocess.Popen(self._program, env={**os.environ, "ASAN_OPTIONS": options}, **pipes)
        self._parameters = [self._process.stdout.readline().decode().split() for _ in self._kernels]


def _encode(name, parameters, arguments):
    """A GPU would take any bytes for any parameter. Here they must be what the kernel declares."""
    if len(arguments) != len(parameters):
        raise KernelFault(f"{name} takes {len(parameters)} arguments, not {len(arguments)}")
    message, written = [], []
    for position, (parameter, argument) in enumerate(zip(parameters, arguments, strict=True)):
        access, dtype, is_array = parameter[0], np.dtype(parameter[1:]), isinstance(argument, np.ndarray)
        is_null = access != "-" and isinstance(argument, np.int64) and argument == 0
        if not is_null and (argument.dtype != dtype or is_array == (access == "-") or not argument.flags.c_contiguous):
            wanted = f"a {dtype} scalar" if access == "-" else f"a {dtype} array in C order"
            raise KernelFault(f"{name}: argument {position} must be {wanted}, not {argument!r}")
        message += (
            [np.int64(argument.nbytes).tobytes(), argument.tobytes()] if is_array else [argument.tobytes().ljust(8)]
        )
        written += [argument] if is_array and access == "w" and argument.size else []
    for output, other in itertools.product(written, arguments):
        if np.may_share_memory(output, other) and (other is not output or sum(a is output for a in arguments) > 1):
            raise KernelFault(f"{name}: an output shares memory with another argument")
    return message, written
