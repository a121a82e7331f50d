"""Prints the parameters of the given CuPy names, a line each, in the form of stand_in/cupy/offered.txt.

"*" comes before keyword-only parameters, "..." stands for any number of positional ones, and "?" means that there is
no signature to read. A name that CuPy lacks is an error. On the stand-in, --handwritten lists all its other names.
"""

import inspect
import re
import sys
from pkgutil import resolve_name
from types import SimpleNamespace

STAND_IN_SPACES = (
    *(
        "",
        "ndarray.",
        "RawKernel.",
        "cuda.",
        "cuda.Device.",
        "cuda.MemoryPool.",
        "cuda.Event.",
        "cupyx.",
        "cuda.runtime.",
        "cuda.memory.",
    ),
    *("cupyx.scipy.sparse.", "cupyx.scipy.sparse.csr_matrix.", "cupyx.scipy.sparse.csc_matrix."),
)


def find(name):
    return resolve_name(name if name.startswith("cupyx") else f"cupy.{name}".rstrip("."))


def parameters(thing):
    if type(thing).__name__ == "ufunc":
        return [*(f"x{i + 1}" for i in range(thing.nin)), "out", "*", "dtype", "casting"]
    if type(thing).__name__ == "_GUFunc":
        return ["x1", "x2", "out"]
    if inspect.isclass(thing) and thing.__name__.endswith(("_matrix", "spmatrix")):
        return ["?"]  # they pass their arguments on unnamed
    try:
        text = str(inspect.signature(thing))
    except (TypeError, ValueError):
        text = None
    if text is None or text == "(*args, **kwargs)":
        # Compiled code has its signature, with C types, at the top of its docstring.
        found = callable(thing) and re.match(r"\s*[\w.]+(\(.*\))", thing.__doc__ or "")
        if not found:
            return ["?"]
        text = found[1]
    text = re.sub(r"\([^()]*\)|\[[^]]*\]", "", text[1 : text.rindex(")")])
    names = [re.split(r"[:=]", part)[0].split()[-1] for part in text.split(",") if part.strip()]
    return [re.sub(r"^\*\w+", "...", name) for name in names if name != "/" and not name.startswith("**")]


def handwritten():
    from cupy._array import OFFERED

    for space in STAND_IN_SPACES:
        owner = find(space.rstrip("."))
        public = [name for name in dir(owner) if not name.startswith("_")]
        names = public if inspect.isclass(owner) or isinstance(owner, SimpleNamespace) else owner.__all__
        yield from (space + name for name in names if space + name not in OFFERED)


if __name__ == "__main__":
    for name in handwritten() if sys.argv[1:] == ["--handwritten"] else sys.argv[1:]:
        print(name, *parameters(find(name)))
