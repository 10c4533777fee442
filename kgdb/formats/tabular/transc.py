"""Reader for the YAGO39K layout (Lv et al., 2018): OpenKE's, with separate ids for concepts."""

from collections.abc import Iterator
from pathlib import Path

import polars as pl

from kgdb.errors import InputError
from kgdb.formats.tabular.openke import OpenKeIdMapping, read_id_mapping, read_id_rows
from kgdb.formats.tabular.schema import TRIPLE_SCHEMA
from kgdb.formats.tabular.text_files import resolve_gzipped_path
from kgdb.utils import progress

# For each kind of file, the role and the id space of each column, in column order.
TABLE_COLUMNS = {
    "triple": {"head": "instance", "tail": "instance", "relation": "relation"},
    "instanceOf": {"head": "instance", "tail": "concept"},
    "subClassOf": {"head": "concept", "tail": "concept"},
}
SPLIT_DIRECTORIES = {"valid": "Valid", "test": "Test"}
# M-Valid and M-Test add the instanceOf and subClassOf triples that follow by transitivity.
TRANSITIVE_PREFIX = "M-"
CONCEPT_SUFFIX = " (concept)"


def is_transc(directory: Path) -> bool:
    """Return whether `directory` is a YAGO39K-style dataset, or the M-Valid or M-Test of one."""
    return _resolve_file(_get_dataset_root(directory) / "Train", "instance2id").is_file()


def get_transc_name(directory: Path) -> str:
    """Return the dataset name for `directory`, prefixed with "M-" for the transitive variant."""
    return (
        directory.name
        if _get_dataset_root(directory) == directory
        else TRANSITIVE_PREFIX + directory.parent.name
    )


def read_transc(directory: Path) -> tuple[pl.DataFrame, list[str]]:
    """Read a dataset in the YAGO39K layout.

    Args:
        directory: The parent of Train. Its M-Valid or M-Test selects the transitive variant.

    Returns:
        A frame with `TRIPLE_SCHEMA`, and the names of all instances and concepts.

    Raises:
        InputError: A file is missing or malformed.
    """
    train_directory = _get_dataset_root(directory) / "Train"
    id_mappings = {
        kind: read_id_mapping(_resolve_file(train_directory, f"{kind}2id"))
        for kind in ("instance", "concept", "relation")
    }
    instances = id_mappings["instance"].names
    id_mappings["concept"] = _disambiguate_concepts(id_mappings["concept"], instances)
    frames = []
    for path, table, split, is_positive in _list_triple_files(directory):
        rows = read_id_rows(
            path, {role: id_mappings[kind] for role, kind in TABLE_COLUMNS[table].items()}
        )
        if table != "triple":
            rows = rows.with_columns(relation=pl.lit(table))
        frames.append(
            rows.with_columns(split=pl.lit(split), true=is_positive).select(TRIPLE_SCHEMA.names())
        )
    return pl.concat(frames), [*instances, *id_mappings["concept"].names]


def _get_dataset_root(directory: Path) -> Path:
    """Return the parent of an M-Valid or M-Test `directory`, and any other one unchanged."""
    is_transitive = directory.name in (
        TRANSITIVE_PREFIX + name for name in SPLIT_DIRECTORIES.values()
    )
    return directory.parent if is_transitive else directory


def _resolve_file(directory: Path, stem: str) -> Path:
    """Return the path of `<stem>.txt` in `directory`, or of its gzipped form."""
    return resolve_gzipped_path(directory / f"{stem}.txt")


def _list_triple_files(directory: Path) -> Iterator[tuple[Path, str, str, bool]]:
    """Yield (path, table, split, is_positive). Only a whole Valid or Test directory is optional."""
    root = _get_dataset_root(directory)
    for table in TABLE_COLUMNS:
        yield _resolve_file(root / "Train", f"{table}2id"), table, "train", True
        prefix = TRANSITIVE_PREFIX if root != directory and table != "triple" else ""
        for split, name in SPLIT_DIRECTORIES.items():
            if (root / name).is_dir() or (root / (prefix + name)).is_dir():
                for kind, is_positive in (("positive", True), ("negative", False)):
                    yield (
                        _resolve_file(root / (prefix + name), f"{table}2id_{kind}"),
                        table,
                        split,
                        is_positive,
                    )


def _disambiguate_concepts(concepts: OpenKeIdMapping, instances: pl.Series) -> OpenKeIdMapping:
    """Append `CONCEPT_SUFFIX` to each concept name that is also an instance name."""
    names = concepts.names
    is_instance_name = names.is_in(instances.implode())
    if not is_instance_name.any():
        return concepts
    first_name, suffixed_names = (
        names.filter(is_instance_name)[0],
        (names + CONCEPT_SUFFIX).filter(is_instance_name),
    )
    if len(
        collisions := suffixed_names.filter(
            suffixed_names.is_in(pl.concat([instances, names]).implode())
        )
    ):
        raise InputError(
            f"{concepts.path}: {collisions[0].removesuffix(CONCEPT_SUFFIX)!r} is an instance "
            f"too, and the name {collisions[0]!r} is taken. Rename one of them."
        )
    progress.note(
        f"{concepts.path}: {is_instance_name.sum():,} concepts have an instance's name. "
        f"They are kept apart, as in {first_name + CONCEPT_SUFFIX!r}."
    )
    return concepts._replace(names=(names + CONCEPT_SUFFIX).zip_with(is_instance_name, names))
