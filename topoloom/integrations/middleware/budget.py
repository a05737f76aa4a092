"""One hard cap on an agent's model calls and on the Topoloom runs inside its tools."""

import functools
import math
import threading
import uuid
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Annotated, Any, NotRequired

from langchain.agents.middleware import (
    AgentMiddleware,
    AgentState,
    ExtendedModelResponse,
    ModelRequest,
    ModelResponse,
    ToolCallRequest,
)
from langchain.agents.middleware.types import OmitFromInput, PrivateStateAttr
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.types import Command

from topoloom.engine import Ledger, charging
from topoloom.engine.calls import transport
from topoloom.engine.calls.bill import Bill
from topoloom.engine.calls.budget import ambient_accounts
from topoloom.errors import InputError
from topoloom.integrations.chat_model import TeamChatModel
from topoloom.integrations.middleware.handover import holding, reserved_model, routed_worker
from topoloom.loops import in_thread, run_sync
from topoloom.workers import Request as WorkerRequest
from topoloom.workers import Worker
from topoloom.workers.prices import flat_price
from topoloom.workers.providers.clients import limited
from topoloom.workers.providers.output_limits import bounded

# An invocation that raised, or waits at an interrupt, leaves its ledger behind.
MAX_OPEN_LEDGERS = 100_000

Request = ModelRequest[Any]
Response = ModelResponse[Any]


class BudgetState(AgentState[Any]):
    budget_id: NotRequired[Annotated[str, PrivateStateAttr]]
    cost_usd: NotRequired[Annotated[float, OmitFromInput]]


class BudgetMiddleware(AgentMiddleware[BudgetState, Any, Any]):
    """Caps each invocation of an agent, resumes included. The result has its `cost_usd`.

    A model call whose worst case does not fit is never sent, and raises `OverBudget`. List this
    after any middleware that changes the model or the messages.

    Args:
        budget_usd: The cap.
        prices: By model name, as for a `Worker`. Known models are priced for you.
        max_output_tokens: The limit that is sent and reserved for each call. By default the
            model's own, or a `Worker`'s.
    """

    state_schema = BudgetState

    def __init__(
        self,
        budget_usd: float,
        *,
        prices: Mapping[str, Sequence[float]] | None = None,
        max_output_tokens: int | None = None,
    ) -> None:
        if not isinstance(budget_usd, int | float) or not 0 <= budget_usd <= math.inf:
            raise InputError(f"budget_usd={budget_usd!r:.40} is no cap. Give dollars, from 0.")
        self.budget_usd, self.max_output_tokens = budget_usd, max_output_tokens
        self.prices = dict(prices or {})
        for name, rates in self.prices.items():
            flat_price(name, rates)
        # Tools that run side by side must share one ledger, which a checkpoint could not hold.
        self._ledgers: dict[str, Ledger] = {}
        self._lock = threading.Lock()

    def before_agent(self, state: BudgetState, runtime: Any) -> dict[str, Any]:
        return {"budget_id": uuid.uuid4().hex, "cost_usd": 0.0}

    def before_model(self, state: BudgetState, runtime: Any) -> dict[str, Any]:
        """Checkpoint what the tools spent."""
        return {"cost_usd": self._ledger(state).spent_usd}

    def after_agent(self, state: BudgetState, runtime: Any) -> dict[str, Any]:
        spent_usd = self._ledger(state).spent_usd
        self._ledgers.pop(state["budget_id"], None)
        return {"cost_usd": spent_usd}

    def wrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Any]
    ) -> Any:
        with charging(self._ledger(request.state)):
            return handler(request)

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[Any]]
    ) -> Any:
        with charging(self._ledger(request.state)):
            return await handler(request)

    def wrap_model_call(
        self, request: Request, handler: Callable[[Request], Response]
    ) -> ExtendedModelResponse[Any]:
        return run_sync(self.awrap_model_call(request, functools.partial(in_thread, handler)))

    async def awrap_model_call(
        self, request: Request, handler: Callable[[Request], Awaitable[Response]]
    ) -> ExtendedModelResponse[Any]:
        with charging(ledger := self._ledger(request.state)):
            async with self._bill(request) as bill:
                request = _within(bill.worker, request)
                bill.start()
                with holding(reserved_model, request.model):
                    response = await handler(request)
                replies = (each for each in response.result if isinstance(each, AIMessage))
                bill.answered(transport.received(next(replies, AIMessage(""))))
        return ExtendedModelResponse(response, Command(update={"cost_usd": ledger.spent_usd}))

    def _ledger(self, state: Mapping[str, Any]) -> Ledger:
        """The invocation's ledger. After a resume in a new process, the checkpoint rebuilds it."""
        with self._lock:
            ledger = self._ledgers.pop(state["budget_id"], None)
            if len(self._ledgers) >= MAX_OPEN_LEDGERS:
                del self._ledgers[next(iter(self._ledgers))]
            ledger = ledger or Ledger(self.budget_usd, state["cost_usd"])
            return self._ledgers.setdefault(state["budget_id"], ledger)

    def _bill(self, request: Request) -> Bill:
        worker = routed_worker.get()
        if worker is None or worker.client is not request.model:
            worker = self._as_worker(request.model)
        if worker.pricing is None:
            raise InputError(
                f"The model {worker.name!r} has no known price, so a budget cannot hold it. Give "
                f"prices={{{worker.name!r}: (input, output)}} in dollars per million tokens, or "
                "price= to the router's worker."
            )
        schema = getattr(request.response_format, "schema_specs", None) or filter(
            None, [getattr(request.response_format, "schema_spec", None)]
        )
        arguments = request.model_settings | {
            "tools": [*map(convert_to_openai_tool, request.tools)],
            "response_format": [each.json_schema for each in schema],
        }
        messages = [*filter(None, [request.system_message]), *request.messages]
        asked = WorkerRequest(messages=tuple(messages), settings=arguments)
        return Bill(worker, asked, ambient_accounts.get())

    def _as_worker(self, model: BaseChatModel) -> Worker:
        if isinstance(model, TeamChatModel):
            return Worker("team", model, price=(0, 0))  # its runs charge the ledger themselves
        name = model._get_ls_params().get("ls_model_name") or type(model).__name__
        price = self.prices.get(name)
        return Worker(name, model, price=price, max_output_tokens=self.max_output_tokens)


def _within(worker: Worker, request: Request) -> Request:
    """The request, held to the output limit that was reserved for."""
    limit, legacy = worker.max_output_tokens, worker.legacy_max_tokens
    model = limited(request.model, limit, legacy=legacy)
    return request.override(model=model, model_settings=bounded(request.model_settings, limit))
