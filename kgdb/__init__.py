"""Finds the missing links of a knowledge graph and puts them where the graph lives.

Names are imported on first use, so that only what trains or predicts pays for torch.
"""

from typing import TYPE_CHECKING

from kgdb.utils.lazy_imports import create_lazy_exports

if TYPE_CHECKING:
    from kgdb.api.completion import complete as complete
    from kgdb.api.predictor import Predictor as Predictor
    from kgdb.api.predictor import open as open
    from kgdb.api.training import train as train
    from kgdb.comparison.runner import compare as compare
    from kgdb.errors import Interrupted as Interrupted
    from kgdb.errors import KgdbError as KgdbError
    from kgdb.graph import Graph as Graph
    from kgdb.graph.hierarchy import Hierarchy as Hierarchy
    from kgdb.pipeline.loading import hierarchy as hierarchy
    from kgdb.pipeline.loading import load as load
    from kgdb.pipeline.rdf_export import export as export
    from kgdb.sources.schema_inference import init as init
    from kgdb.tuning.search import tune as tune
    from kgdb.updating.updates import update as update

_MODULES = {
    "Graph": "graph",
    "Hierarchy": "graph.hierarchy",
    "Interrupted": "errors",
    "KgdbError": "errors",
    "Predictor": "api.predictor",
    "compare": "comparison.runner",
    "complete": "api.completion",
    "export": "pipeline.rdf_export",
    "hierarchy": "pipeline.loading",
    "init": "sources.schema_inference",
    "load": "pipeline.loading",
    "open": "api.predictor",
    "train": "api.training",
    "tune": "tuning.search",
    "update": "updating.updates",
}
if not TYPE_CHECKING:
    __getattr__, __dir__ = create_lazy_exports(__name__, _MODULES)
