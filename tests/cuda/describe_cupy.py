"""Prints the parameters of the given CuPy names, a line each, in the form of stand_in/cupy/offered.txt.

"*" comes before keyword-only parameters, "..." stands for any number of positional ones, and "?" means that CuPy
publishes no signature. A name that CuPy lacks is an error.
"""

import inspect
import re
import sys
from pkgutil import resolve_name


def parameters(thing):
    if type(thing).__name__ == "ufunc":
        return [*(f"x{i + 1}" for i in range(thing.nin)), "out", "*", "dtype", "casting"]
    if type(thing).__name__ == "_GUFunc":
        return ["x1", "x2", "out"]
    try:
        text = str(inspect.signature(thing))
    except (TypeError, ValueError):
        text = None
    if text is None or text == "(*args, **kwargs)":
        # Compiled code has its signature, with C types, at the top of its docstring.
        found = re.match(r"\s*[\w.]+(\(.*\))", getattr(thing, "__doc__", None) or "")
        if not found:
            return ["?"]
        text = found[1]
    text = re.sub(r"\([^()]*\)|\[[^]]*\]", "", text[1 : text.rindex(")")])
    names = [re.split(r"[:=]", part)[0].split()[-1] for part in text.split(",") if part.strip()]
    return [re.sub(r"^\*\w+", "...", name) for name in names if name != "/" and not name.startswith("**")]


if __name__ == "__main__":
    for name in sys.argv[1:]:
        print(name, *parameters(resolve_name(name if name.startswith("cupyx.") else f"cupy.{name}")))
