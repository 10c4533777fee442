import pytest

from kgdb.utils import progress


@pytest.fixture
def write_directory(tmp_path):
    """Return a function that writes {file name: text} to a directory and gives its path."""

    def write_directory(files):
        (directory := tmp_path / "shop").mkdir(exist_ok=True)
        for name, content in files.items():
            (directory / name).parent.mkdir(exist_ok=True)
            (directory / name).write_bytes(content.encode())
        return directory

    return write_directory


@pytest.fixture
def get_notes():
    """Return a function that gives the notes emitted so far, one per line."""
    events = []
    with progress.use_listener(events.append):
        yield lambda: "\n".join(event.text for event in events if isinstance(event, progress.Note))


@pytest.fixture
def format_triples():
    """Return a function that gives a graph's triples as a set of "head relation tail"."""

    def format_triples(graph):
        entities, relations = graph.entities, graph.relations
        return {f"{entities[h]} {relations[r]} {entities[t]}" for h, r, t in graph.triples}

    return format_triples
