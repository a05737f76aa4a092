"""A trained router, choosing an agent's model."""

from collections.abc import Awaitable, Callable, Iterable
from typing import Any

from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse
from langchain_core.messages import HumanMessage, SystemMessage

from topoloom.engine import Policy
from topoloom.engine.program import by_name
from topoloom.errors import InputError
from topoloom.integrations.middleware.handover import holding, reserved_model, routed_worker
from topoloom.loops import in_thread
from topoloom.policies.routing.router import Router
from topoloom.workers import Worker


class RouterMiddleware(AgentMiddleware[Any, Any, Any]):
    """Gives each user message to the worker that the router picks for it. Picking costs no call.

    The worker keeps the message through all its tool calls. Each reply names it in
    `response_metadata["worker"]`.

    Args:
        router: An `adaptive`, `evolve-router` or `puppeteer` policy, as `load_policy` gives.
        workers: Chat models, under the names that the router was trained with.
    """

    def __init__(self, router: Policy, workers: Iterable[Worker]) -> None:
        if not isinstance(router, Router):
            raise InputError(
                f"{router!r:.80} does not pick workers. Give load_policy(folder) of a trained "
                "adaptive, evolve-router or puppeteer policy."
            )
        self.router, self.workers = router, by_name(workers)
        for worker in self.workers.values():
            if worker.kind != "chat":
                raise InputError(
                    f"Worker {worker.name!r} is not a chat model, so it cannot drive an agent. "
                    "Leave it out."
                )
        router.pick("Does it know any of them?", among=self.workers)

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> ModelResponse[Any]:
        worker = self._pick(request)
        with holding(routed_worker, worker):
            return _signed(handler(_handed_to(worker, request)), worker)

    async def awrap_model_call(
        self,
        request: ModelRequest[Any],
        handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]],
    ) -> ModelResponse[Any]:
        worker = await in_thread(self._pick, request)
        with holding(routed_worker, worker):
            return _signed(await handler(_handed_to(worker, request)), worker)

    def _pick(self, request: ModelRequest[Any]) -> Worker:
        if reserved_model.get() is request.model:
            raise InputError(
                "BudgetMiddleware has priced the agent's own model, and not the router's choice. "
                "List it after RouterMiddleware."
            )
        asked = (m.text for m in reversed(request.messages) if isinstance(m, HumanMessage))
        return self.workers[self.router.pick(str(next(asked, "")), among=self.workers)]


def _handed_to(worker: Worker, request: ModelRequest[Any]) -> ModelRequest[Any]:
    system = request.system_message
    if worker.role:
        system = SystemMessage("\n\n".join(filter(None, [worker.role, request.system_prompt])))
    settings = worker.call_arguments(request.model_settings)
    return request.override(model=worker.client, system_message=system, model_settings=settings)


def _signed(response: ModelResponse[Any], worker: Worker) -> ModelResponse[Any]:
    response.result[0].response_metadata["worker"] = worker.name
    return response
