import pytest

from kgdb.utils.atomic_files import write_atomically


def test_write_atomically_replaces_file_only_when_block_ends(tmp_path):
    (path := tmp_path / "links.csv.gz").write_bytes(b"old")
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(b"new")
        assert (temporary_path.name, path.read_bytes()) == (path.name, b"old")
    assert (list(tmp_path.iterdir()), path.read_bytes()) == ([path], b"new")


def test_write_atomically_keeps_old_file_after_interrupt(tmp_path):
    def write_and_interrupt():
        with write_atomically(path) as temporary_path:
            temporary_path.write_bytes(b"ne")
            raise KeyboardInterrupt

    (path := tmp_path / "links.csv").write_bytes(b"old")
    with pytest.raises(KeyboardInterrupt):
        write_and_interrupt()
    assert (list(tmp_path.iterdir()), path.read_bytes()) == ([path], b"old")
