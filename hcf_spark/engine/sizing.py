"""How many ratings the driver engine takes, and how many partitions a table gets."""

from math import ceil, inf

from hcf_spark.config import Settings
from hcf_spark.system.memory import get_memory_limit

MAX_PARTITION_RATINGS = 600_000  # bounds a worker's memory
# Where Spark is already running. DoubleML takes about a second per evaluator, so `paper` gains from it sooner.
_MAX_DRIVER_RATINGS = {"calibrated": 3_000_000, "paper": 20_000}
_MIN_TASK_RATINGS = {"calibrated": 300_000, "paper": 5_000}  # below this, a task's overhead dominates
_TARGET_TASK_COUNT = 64
_LARGEST_CHOSEN_RANK = 64
_BYTES_PER_RATING, _BYTES_PER_RATING_AND_DIMENSION = 250, 4
_USABLE_MEMORY_SHARE = 0.75


def get_driver_rating_limit(settings: Settings, has_session: bool) -> float:
    """Return the largest number of ratings that gets the driver engine."""
    if settings.engine != "auto":
        return inf if settings.engine == "driver" else 0
    rank = settings.rank or _LARGEST_CHOSEN_RANK
    rating_bytes = _BYTES_PER_RATING + _BYTES_PER_RATING_AND_DIMENSION * rank
    memory_limit = int(_USABLE_MEMORY_SHARE * get_memory_limit() / rating_bytes)
    return min(memory_limit, _MAX_DRIVER_RATINGS[settings.method]) if has_session else memory_limit


def choose_partition_count(rating_count: int, settings: Settings) -> int:
    """Derive it from the table and never from the cores, so that results do not depend on the machine."""
    task_count = min(ceil(rating_count / _MIN_TASK_RATINGS[settings.method]), _TARGET_TASK_COUNT)
    return settings.parallelism or max(ceil(rating_count / MAX_PARTITION_RATINGS), task_count)
