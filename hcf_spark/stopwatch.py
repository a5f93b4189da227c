"""Seconds per stage, logged as each stage starts and ends."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from time import perf_counter

log = logging.getLogger("hcf_spark")


class Stopwatch:
    def __init__(self) -> None:
        self.seconds: dict[str, float] = {}

    @contextmanager
    def __call__(self, stage: str) -> Iterator[None]:
        log.info("%s ...", stage, extra={"running": True})
        start = perf_counter()
        yield
        self.seconds[stage] = round(perf_counter() - start, 2)
        log.info("%s: %.1f s", stage, self.seconds[stage])
