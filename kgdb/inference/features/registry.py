"""The feature plug-ins of the default pipeline."""

from kgdb.inference.features.base import FeaturePlugin
from kgdb.inference.features.rules import RuleFeatures

# Rules come first, and every reranker uses them. Each later plug-in is kept only if it reduces
# the validation loss.
PLUGIN_CLASSES: list[type[FeaturePlugin]] = [RuleFeatures]
