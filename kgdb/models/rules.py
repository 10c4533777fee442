from typing import Any

from pydantic import Field

from kgdb.config import Settings
from kgdb.models.layers.symbolic import SymbolicModel
from kgdb.models.recipes import Profile
from kgdb.models.registry import register


@register
class Rules(SymbolicModel):
    """Path rules and rules with constants, after AnyBURL (Meilicke et al., 2019).

    Score: the highest confidence of a rule that derives (h, r, t). This class only registers the
    model and its options. `kgdb.rules` mines and applies the rules.
    """

    paper = "Meilicke et al., 2019"
    formula = "the best confidence of a rule that gives (h, r, t)"
    mines_rules = True

    class Options(Settings):
        longest: int = Field(3, gt=0, le=5, description="Most steps of a path; 5 on a sparse graph")

    def defaults(self, profile: Profile) -> dict[str, Any]:
        return {"longest": get_default_max_rule_length(profile.is_sparse)}


def get_default_max_rule_length(is_sparse: bool) -> int:
    """Return the default maximum rule length: 5 if the graph `is_sparse`, and 3 otherwise.

    In a dense graph, long paths connect most pairs.
    """
    return 5 if is_sparse else 3
