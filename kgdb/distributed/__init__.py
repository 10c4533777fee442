"""Distributed training under torchrun. Each worker holds a shard of the tables and the triples."""

import os
from typing import TYPE_CHECKING

from kgdb.utils.lazy_imports import create_lazy_exports

if TYPE_CHECKING:
    from kgdb.distributed.training import DistributedResult as DistributedResult
    from kgdb.distributed.training import train as train
else:
    __getattr__, __dir__ = create_lazy_exports(
        __name__, {"DistributedResult": "training", "train": "training"}
    )


def is_worker() -> bool:
    """Return whether torchrun started this process as one of several workers."""
    return "TORCHELASTIC_RUN_ID" in os.environ and os.environ.get("WORLD_SIZE", "1") != "1"
