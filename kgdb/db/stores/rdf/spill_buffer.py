"""A row buffer that spills to disk, and is read in partitions by subject."""

from collections.abc import Iterator
from math import ceil
from pathlib import Path

import polars as pl

from kgdb.errors import InputError

PARTITION_ROWS = 200_000
PARTITION_BYTES = 64 << 20
_HASH_RANGE = 2**63


class SpillBuffer:
    """Buffer more rows than fit in memory.

    Args:
        directory: An existing directory for the spill files.
        schema: The schema of the rows, which includes the column `subject`.
    """

    def __init__(self, directory: Path, schema: pl.Schema) -> None:
        self._directory = directory
        self._frames = [schema.to_frame()]
        self._files: list[Path] = []
        # Measured in partitions.
        self._total_size = self._memory_size = 0.0

    def add(self, rows: pl.DataFrame) -> None:
        """Append rows, and spill to disk once more than one partition is in memory."""
        size = max(len(rows) / PARTITION_ROWS, rows.estimated_size() / PARTITION_BYTES)
        self._frames.append(rows)
        self._total_size += size
        self._memory_size += size
        if self._memory_size > 1:
            self._spill()

    def iter_partitions(self) -> Iterator[pl.DataFrame]:
        """Yield hash partitions of about `PARTITION_ROWS` rows. No subject is split."""
        partition_count = max(ceil(self._total_size), 1)
        width = ceil(_HASH_RANGE / partition_count) + 1
        for start in range(0, partition_count * width, width):
            yield self._select_rows(pl.col("hash").is_between(start, start + width, "left"))

    def select_subjects(self, subjects: pl.Series) -> pl.DataFrame:
        """Return the rows whose subject is in `subjects`."""
        return self._select_rows(pl.col("subject").is_in(subjects.implode()))

    def _select_rows(self, condition: pl.Expr) -> pl.DataFrame:
        """Return the rows, on disk and in memory, that meet `condition`, which may use `hash`."""
        sources = [pl.scan_parquet(self._files, glob=False)] if self._files else []
        rows = pl.concat([*sources, self._hash_frames().lazy()]).filter(condition)
        return rows.drop("hash").collect(engine="streaming")

    def _hash_frames(self) -> pl.DataFrame:
        """Return the rows in memory as one frame, with the subject's hash in the column `hash`."""
        return pl.concat(self._frames).with_columns(hash=pl.col("subject").hash() % _HASH_RANGE)

    def _spill(self) -> None:
        """Move the rows in memory to a new Parquet file, sorted by hash."""
        path = self._directory / f"{id(self)}-{len(self._files)}.parquet"
        try:
            # Sorted, so that a partition is read from few of the file's row groups.
            self._hash_frames().sort("hash").write_parquet(
                path, compression="lz4", row_group_size=8192
            )
        except (OSError, pl.exceptions.ComputeError) as error:
            raise InputError(
                f"Cannot write {path}: {error}. Set TMPDIR to a directory with more free space."
            ) from error
        self._files.append(path)
        self._frames, self._memory_size = [self._frames[0].clear()], 0.0
