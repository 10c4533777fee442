"""Names survive streams whose default encoding is a Windows code page."""

import io
import sys

import pytest

from kgdb import cli


def test_cp1252_streams_receive_names_as_utf8(tmp_path, monkeypatch):
    source = tmp_path / "Thāne.csv"
    source.write_text("head,relation,tail,Māhim\na,nagarī,b,c\nb,nagarī,c,d\n", encoding="utf-8")
    streams = {name: io.TextIOWrapper(io.BytesIO(), "cp1252") for name in ("stdout", "stderr")}
    for name, stream in streams.items():
        monkeypatch.setattr(sys, name, stream)
    monkeypatch.setattr(sys, "argv", ["kgdb", "stats", str(source)])
    with pytest.raises(SystemExit) as result:
        cli.main()
    assert not result.value.code
    for name, expected in [("stdout", "nagarī"), ("stderr", "Māhim")]:
        streams[name].flush()
        assert expected.encode() in streams[name].buffer.getvalue()
