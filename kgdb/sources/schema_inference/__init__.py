"""Infers the keys of relational tables, drafts a loader file from them, and loads by the draft."""

from kgdb.sources.schema_inference.data_frames import load_frames
from kgdb.sources.schema_inference.loader_draft import LoaderDraft, init, load_tables

__all__ = ["LoaderDraft", "init", "load_frames", "load_tables"]
