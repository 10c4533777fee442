"""The subset of a triple table's lines that one distributed worker reads."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass, field

import polars as pl


@dataclass
class InputShard:
    """Selects every `shard_count`th line of each batch, starting at `shard_index`.

    Attributes:
        shard_index: The zero-based index of this shard.
        shard_count: The number of shards.
        on_first_use: Called once, before the first sharded table is opened.
        is_used: Whether a table was read through this shard, so that the result is partial.
        checksum: The CRC-32 of all lines, selected or not. Workers compare it to verify that they
            read identical files.
    """

    shard_index: int
    shard_count: int
    on_first_use: Callable[[], object] = lambda: None
    is_used: bool = field(default=False, init=False)
    checksum: int = field(default=0, init=False)

    def mark_used(self) -> None:
        """Set `is_used`, and call `on_first_use` if it was unset."""
        if not self.is_used:
            self.is_used = True
            self.on_first_use()

    def select_lines(self, lines: pl.DataFrame) -> pl.DataFrame:
        """Add a batch of `lines` to `checksum`, and return the rows that belong to this shard."""
        self.checksum = zlib.crc32(lines["text"].str.join("\n").item().encode(), self.checksum)
        return lines.gather_every(self.shard_count, self.shard_index)
