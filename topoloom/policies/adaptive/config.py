"""What an adaptive router's `config.json` holds: a chain of calls for each point of its curve."""

from typing import Annotated, Literal, NamedTuple

from pydantic import ConfigDict, Field

from topoloom.nodes import Frozen
from topoloom.policies.routing.config import RouterConfig

# The search for a chain grows with the shortlist, and workers past the first few add little.
MAX_SHORTLIST = 8


class Action(NamedTuple):
    """A call to the agent at this position. With no output limit, it has its worker's own."""

    agent: Annotated[int, Field(ge=0, lt=MAX_SHORTLIST)]
    limit: Annotated[int, Field(ge=1)] | None = None


class Round(Frozen):
    """Calls that are made together.

    Attributes:
        gain: The weights that predict what the round would add, less its cost. It is made only if
            that is above 0, or there is no answer yet. The first round has none.
    """

    calls: tuple[Action, ...]
    gain: tuple[float, ...] = ()


class OperatingPoint(Frozen):
    """One point of the router's cost-quality curve, with its means over the training tasks.

    Attributes:
        chain: The run stops at the first round that would not pay.
        price: The score that it would give up to save one mean call to the best worker.
        single: The position of the agent, at a point that calls only one.
        cost: Relative to the best single worker. `cost_bound` adds a margin for sampling error.
        score: The expected score.
        price_index: What format version 1 had in place of `chain` and `price`.
    """

    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    chain: tuple[Round, ...] = ()
    price: float = 0.0
    single: int | None = None
    cost: float
    cost_bound: float
    score: float
    calls: float = 1.0
    rounds: float = 1.0
    # Saved routers have this field under its first name.
    price_index: float | None = Field(None, validation_alias="dial", serialization_alias="dial")


class AdaptiveConfig(RouterConfig):
    """Chains are made of the first `shortlist` agents. The rest are called if those fail.

    Attributes:
        terms: The size of the reply reader's vocabulary. 0 if the recording had no text.
        network: Whether the RouterGNN adds to the belief.
        curve: The points that outscore every cheaper one, from the cheapest to the best.
    """

    method: Literal["adaptive"] = "adaptive"
    shortlist: int = Field(0, ge=0, le=MAX_SHORTLIST)
    terms: int = Field(0, ge=0, le=2**20)
    network: bool = False
    curve: tuple[OperatingPoint, ...] = ()
