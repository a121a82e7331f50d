"""Repeated runs, and Markdown tables of them."""

import time

import numpy as np


def seconds_of(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def short(value):
    return f"{value:.2f}" if value < 1 else f"{value:.1f}"


def spread(values):
    """The median, and the range if there is one."""
    return short(np.median(values)) + (f" ({short(min(values))}-{short(max(values))})" if len(values) > 1 else "")


def show(header, rows):
    lines = [header, ["---"] + ["--:"] * (len(header) - 1), *rows]
    print("\n".join(f"| {' | '.join(map(str, line))} |" for line in lines), end="\n\n", flush=True)
