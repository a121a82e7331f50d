"""Progress of long work: a bar on a terminal or in a notebook, plain log lines elsewhere."""

import logging
import sys
import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

from tqdm import tqdm

T = TypeVar("T")
logger = logging.getLogger("gpucorrect")

BAR_DELAY_SECONDS = 1.0
LOG_EVERY_SECONDS = 10.0


def track(steps: Iterable[T], description: str, total: int) -> Iterator[T]:
    """Yield `steps`, and show how far they are once they have taken a while."""
    if sys.stderr.isatty() or "ipykernel" in sys.modules:
        yield from tqdm(steps, desc=description, total=total, delay=BAR_DELAY_SECONDS, leave=False)
        return
    last_line = time.monotonic()
    for done, step in enumerate(steps, start=1):
        yield step
        if time.monotonic() - last_line >= LOG_EVERY_SECONDS:
            logger.info("%s: %d of %d", description, done, total)
            last_line = time.monotonic()
