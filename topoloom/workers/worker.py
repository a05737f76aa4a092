"""A worker: a model or a function, with its price, tools and limits."""

import copy
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, Protocol, runtime_checkable

from langchain_core.language_models import BaseChatModel
from langchain_core.runnables import Runnable, RunnableBinding
from langchain_core.tools import BaseTool, tool

from topoloom.errors import InputError, suggest
from topoloom.nodes.validation import check_name
from topoloom.record import WorkerInfo
from topoloom.workers.identity import code_identity, contains_bytecode, full_identity
from topoloom.workers.limiter import Limiter
from topoloom.workers.prices import FREE, Price, Usage, flat_price, listed_price
from topoloom.workers.providers import clients, output_limits, table
from topoloom.workers.request import Request

DEFAULT_OUTPUT_TOKENS = 4_096
DEFAULT_LOCAL_OUTPUT_TOKENS = 512
# A reasoning model's thoughts count against its limit. OpenAI advises leaving this many.
DEFAULT_REASONING_OUTPUT_TOKENS = 25_000
DEFAULT_TIMEOUT = 300.0


@runtime_checkable
class Subteam(Protocol):
    """A `Graph` or an `Orchestrator`. As a worker, it answers in a child run."""

    def program(self) -> Any: ...


Model = str | Runnable[Any, Any] | Subteam | Callable[[Request], Any]


@dataclass
class Habits:
    """What a worker's replies have shown of its server.

    Attributes:
        refused_schemas: Digests of the JSON schemas that it would not hold a reply to.
        unmarked_reasoning: Its reasoning has no opening tag, and so streams as an answer does.
    """

    refused_schemas: set[str] = field(default_factory=set)
    unmarked_reasoning: bool = False


class Worker:
    """A named member of a team. It keeps nothing of any one run, so runs can share it.

    Args:
        name: What plans call it.
        model: A `"provider:model"` or `"local:name or folder"` string, a chat model, any
            Runnable, another graph, or a sync or async function of one `Request`.
        price: Dollars per million tokens: (input, output), and optionally cached input. Known
            models are priced for you. Functions and local models are free unless priced.
        role: Its system prompt.
        description: What it is good at, for planners to read.
        tools: LangChain tools, or plain functions with docstrings.
        approve_tools: The names of its tools that wait for a person before each use.
        capabilities: Words that subtasks ask for. With `image`, `audio`, `video` or `file`, it is
            sent the run's attachments of that kind.
        max_output_tokens: A longer reply is a failure. The budget reserves this many for a call.
            By default 4,096, and up to 25,000 for a model that reasons.
        max_tool_rounds: How many times it may use tools in one step before it must answer.
        rate_limit: Requests per second.
        max_concurrency: Requests in flight at once.
        timeout: Seconds for one request. By default 300; functions, graphs and local models have
            none.
        retries: How many times a request is sent again after a passing fault.
        fallback: The worker to ask when this one fails.
        settings: More arguments for a model given as a string, such as `temperature`.
        base_url: The server of a model given as a string.
        api_key_env: The environment variable that holds its key.
        legacy_max_tokens: Send the output limit as `max_tokens`, for OpenAI-style servers that
            ignore `max_completion_tokens`.
        cache_key: Names a function or a Runnable for the cache and for forks, in place of its
            code. Change it when the replies would change. With it, a free function is cached too.
        endings: More reasons for stopping after which a reply is whole, for a server that has its
            own words. `"none"` accepts a reply that gives no reason.
    """

    def __init__(
        self,
        name: str,
        model: Model,
        *,
        price: Sequence[float] | None = None,
        role: str | None = None,
        description: str = "",
        tools: Sequence[BaseTool | Callable[..., Any]] = (),
        approve_tools: Sequence[str] = (),
        capabilities: Sequence[str] = (),
        max_output_tokens: int | None = None,
        max_tool_rounds: int = 10,
        rate_limit: float | None = None,
        max_concurrency: int | None = None,
        timeout: float | None = None,
        retries: int = 2,
        fallback: Worker | None = None,
        settings: Mapping[str, Any] | None = None,
        base_url: str | None = None,
        api_key_env: str | None = None,
        legacy_max_tokens: bool = False,
        cache_key: str | None = None,
        endings: Sequence[str] = (),
    ) -> None:
        # As they were given, so that a tuned graph's folder can say how to make it again.
        self.arguments = {key: value for key, value in locals().items() if key != "self"}
        check_name(name, "worker")
        self.name, self.model, self.role, self.description = name, model, role, description
        self.kind = _kind_of(name, model)
        self._check_numbers(int, 1, max_output_tokens=max_output_tokens)
        self._check_numbers(int, 1, max_concurrency=max_concurrency)
        self._check_numbers(int, 0, retries=retries, max_tool_rounds=max_tool_rounds)
        self._check_numbers(float, 1e-6, rate_limit=rate_limit, timeout=timeout)
        if not isinstance(model, str) and (settings or base_url or api_key_env):
            raise InputError(
                f"Worker {name!r} has settings, base_url or api_key_env, which apply only to a "
                "model given as a string. Pass them to the model's own constructor."
            )
        if not isinstance(fallback, Worker | None) or (fallback and fallback.kind == "team"):
            raise InputError(f"Worker {name!r} needs a Worker with a model as its fallback.")
        if cache_key is not None and not (isinstance(cache_key, str) and cache_key):
            raise InputError(
                f'Worker {name!r} has cache_key={cache_key!r:.40}. Give text, as "v1".'
            )
        if cache_key and self.kind == "team":
            raise InputError(
                f"Worker {name!r} is a graph, whose own calls are cached. Leave out its cache_key."
            )

        self.tools = tuple(each if isinstance(each, BaseTool) else tool(each) for each in tools)
        self.approve_tools, names = _words(approve_tools), [each.name for each in self.tools]
        for unknown in set(self.approve_tools) - set(names):
            hint = suggest(str(unknown), names)
            raise InputError(f"Worker {name!r} has no tool {unknown!r} to approve. {hint}")
        self.capabilities = _words(capabilities)
        self.max_tool_rounds, self.retries, self.fallback = max_tool_rounds, retries, fallback
        self.rate_limit, self.max_concurrency = rate_limit, max_concurrency
        self.limiter = Limiter(rate_limit, max_concurrency)
        # A sync function's thread cannot be stopped, and so outlasts a request that timed out.
        self.thread_limiter = Limiter(None, max_concurrency)
        self.settings, self.base_url, self.api_key_env = dict(settings or {}), base_url, api_key_env
        self.legacy_max_tokens, self.cache_key = legacy_max_tokens, cache_key
        self._given_price = None if price is None else flat_price(name, price)

        # A model bound to arguments is taken apart, so that its limit and its tools can be set.
        self._instance, self.bound_arguments = _unbind(model)
        self.provider_name, self.model_name = _names(self._instance, self._arguments)
        self.provider = (
            table.by_prefix(self.provider_name)
            if isinstance(model, str)
            else table.by_class(self._instance)
        )
        self.endings = {*self.provider.good_endings.split(), *map(str.lower, _words(endings))}
        self.habits = Habits(unmarked_reasoning=self._may_omit_opening_tag())
        self.is_local = self.provider_name == "local"
        self.is_free_function = self.kind == "function" and self._given_price in (None, FREE)
        self.reasons = self.kind == "chat" and not self.is_local and self._is_reasoner()
        # The budget may lower a default limit as far as `least_output_tokens`.
        self.least_output_tokens, self.max_output_tokens = self._output_limits(max_output_tokens)
        self._limited: dict[int, Worker] = {}
        unhurried = self.is_local or self.kind in ("function", "team")
        self.timeout = timeout or (None if unhurried else DEFAULT_TIMEOUT)

    def __repr__(self) -> str:
        return f"Worker({self.name!r})"

    @cached_property
    def client(self) -> Any:
        """What the gateway calls. A model given as a string is opened on first use."""
        if self.kind != "chat":
            return self.model
        model = self._instance
        if isinstance(model, str):
            model = clients.open_model(
                self.name,
                model,
                settings=self.settings,
                base_url=self.base_url,
                api_key_env=self.api_key_env,
                seconds=self.timeout,
            )
        model = clients.changed(model, self.provider.one_request(model, self.timeout))
        return clients.limited(model, self.max_output_tokens, legacy=self.legacy_max_tokens)

    def call_arguments(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        """The arguments for one call, with a request's own. None of them lifts the output limit."""
        limit = self.max_output_tokens
        arguments = output_limits.with_limit(self.bound_arguments, limit)
        arguments |= output_limits.bounded(settings, limit)
        if self.legacy_max_tokens and "extra_body" in arguments:  # it replaces the model's own
            arguments["extra_body"] = {"max_tokens": limit, **(arguments["extra_body"] or {})}
        return arguments

    @cached_property
    def pricing(self) -> Price | None:
        """How its calls are priced, or None if that is not known."""
        if self._given_price:
            return self._given_price
        if self.is_local or self.kind in ("function", "team"):
            return FREE
        return listed_price(self.provider_name, self.model_name)

    @property
    def price(self) -> tuple[float, float] | None:
        """Dollars per million tokens, in and out, for a short prompt."""
        if self.pricing is None:
            return None
        per_thousand = self.pricing.cost(Usage(1_000, 0)), self.pricing.cost(Usage(0, 1_000))
        return round(per_thousand[0] * 1e3, 9), round(per_thousand[1] * 1e3, 9)

    @cached_property
    def info(self) -> WorkerInfo:
        """What policies see of it. It is capable of whatever its tools are."""
        through_tools = [c for t in self.tools for c in (t.metadata or {}).get("capabilities", ())]
        return WorkerInfo(
            name=self.name,
            description=self.description,
            price=self.price,
            capabilities=tuple(dict.fromkeys([*self.capabilities, *through_tools])),
            tools={each.name: each.description for each in self.tools},
            max_output_tokens=self.max_output_tokens,
        )

    def limited_to(self, tokens: int) -> Worker:
        """The same worker, and its fallbacks, with another output limit. They share rate limits."""
        if tokens not in self._limited:
            other = self._twin()
            # Anthropic refuses a request whose limit is not above its budget for thinking.
            least = output_limits.thinking_budget(self._arguments) + 1
            other.max_output_tokens = other.least_output_tokens = max(tokens, least)
            other.fallback = self.fallback and self.fallback.limited_to(tokens)
            self._limited[tokens] = other
        return self._limited[tokens]

    def standing_in_for(self, usual: Worker) -> Worker:
        """This worker with another's role and tools, which belong to the job. Or itself."""
        if usual is self or not (usual.role or usual.tools):
            return self
        other = self._twin()
        other.name, other.role = f"{self.name} as {usual.name}", usual.role or self.role
        if usual.tools:
            other.tools, other.approve_tools = usual.tools, usual.approve_tools
            other.max_tool_rounds = usual.max_tool_rounds
        other.fallback = self.fallback and self.fallback.standing_in_for(usual)
        return other

    def as_guest(self, name: str) -> Worker:
        """The same worker to the cache, under this name, and offering nothing to subtasks."""
        other = copy.copy(self)
        other.name, other.identity, other._limited = name, self.identity, {}
        other.info = self.info.model_copy(update={"name": name, "capabilities": ()})
        return other

    def with_graph(self, graph: Subteam) -> Worker:
        """This child graph's worker, with its timeout and fallback, for another version of it."""
        other = self._twin()
        other.model = graph
        return other

    def _twin(self) -> Worker:
        other = copy.copy(self)
        for name in ("client", "info", "identity", "definition", "has_bytecode"):
            vars(other).pop(name, None)
        other._limited = {}
        return other

    def with_fallbacks(self) -> Iterator[Worker]:
        """This worker, then each one that stands behind it."""
        yield self
        if self.fallback:
            yield from self.fallback.with_fallbacks()

    @cached_property
    def identity(self) -> str | None:
        """What the cache knows it by. None if there is no telling when it has changed."""
        # One function, or one key, may stand for several workers.
        return full_identity(*self.identity_parts(), None if self.kind == "chat" else self.name)

    @property
    def is_cached(self) -> bool:
        return bool(self.cache_key or not self.is_free_function) and self.identity is not None

    @cached_property
    def definition(self) -> str:
        """What a fork knows it by: its model or code, its role and its tools."""
        return code_identity(*self._get_definition_parts())

    @cached_property
    def has_bytecode(self) -> bool:
        """Whether `definition` covers Python code, and so differs between versions of Python."""
        return contains_bytecode(*self._get_definition_parts())

    def _get_definition_parts(self) -> tuple[Any, ...]:
        tools = [(each.name, each.description, each.args, each) for each in self.tools]
        return *self.identity_parts(), self.role, self.capabilities, tools

    def identity_parts(self) -> tuple[Any, ...]:
        """What shapes its reply to a request. Its price, key and rate limits do not."""
        if self.kind != "chat":
            return self.cache_key or self.model, self.max_output_tokens
        # Nothing else tells apart two models of one class that give no model name.
        name = self.model_name or self.name
        return self.cache_key, name, self.client, self.bound_arguments, self.max_output_tokens

    @property
    def _arguments(self) -> dict[str, Any]:
        """All that it was given, in whichever way."""
        return clients.costly_settings(self._instance) | self.settings | self.bound_arguments

    def _is_reasoner(self) -> bool:
        by_name = re.search(self.provider.reasoners, self.model_name or "", re.IGNORECASE)
        return bool(by_name) or output_limits.asks_to_think(self._arguments)

    def _may_omit_opening_tag(self) -> bool:
        return bool(re.search(table.OPENED_BY_TEMPLATE, self.model_name or "", re.IGNORECASE))

    def _output_limits(self, given: int | None) -> tuple[int, int]:
        """The least and the most that is sent and reserved. Other copies of it are taken out."""
        sources = self.bound_arguments, self.settings, clients.costly_settings(self._instance)
        # Within one source the innermost counts, as it would in the request.
        stated = [limits[-1] for each in sources if (limits := output_limits.stated_limits(each))]
        for name in output_limits.LIMIT_NAMES:
            self.bound_arguments.pop(name, None)
            self.settings.pop(name, None)
        thinking = output_limits.thinking_budget(self._arguments)
        if limit := given or next(iter(stated), None):
            if limit <= thinking:
                raise InputError(
                    f"Worker {self.name!r} may think for {thinking:,} tokens, and write {limit:,} "
                    "in all. Raise its max_output_tokens, or lower budget_tokens."
                )
            return limit, limit
        least = thinking + (DEFAULT_LOCAL_OUTPUT_TOKENS if self.is_local else DEFAULT_OUTPUT_TOKENS)
        return least, max(least, DEFAULT_REASONING_OUTPUT_TOKENS if self.reasons else 0)

    def _check_numbers(self, kind: type, least: float, **numbers: Any) -> None:
        for argument, number in numbers.items():
            fits = isinstance(number, (int, kind)) and least <= number < math.inf  # type: ignore[operator]
            if number is not None and not fits:
                wanted = f"a whole number from {least}" if kind is int else "a number above 0"
                raise InputError(f"Worker {self.name!r} has {argument}={number!r}. Give {wanted}.")


def _words(given: str | Sequence[str]) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else tuple(given)


def _names(model: object, arguments: Mapping[str, Any]) -> tuple[str | None, str | None]:
    """LangChain's name for a model's provider, and the provider's name for the model."""
    if isinstance(model, str):
        return clients.split_name(model, arguments)
    if not isinstance(model, BaseChatModel):
        return None, None
    if any(kind.__name__ == "LocalChatModel" for kind in type(model).__mro__):
        return "local", None
    described = model._get_ls_params(**arguments)
    return described.get("ls_provider"), described.get("ls_model_name")


def _unbind(model: object) -> tuple[Any, dict[str, Any]]:
    if isinstance(model, RunnableBinding) and isinstance(model.bound, BaseChatModel):
        return model.bound, dict(model.kwargs)
    return model, {}


def _kind_of(name: str, model: object) -> Literal["chat", "runnable", "team", "function"]:
    if isinstance(_unbind(model)[0], str | BaseChatModel):
        return "chat"
    if isinstance(model, Runnable):
        return "runnable"
    if isinstance(model, Subteam):
        return "team"
    if callable(model):
        return "function"
    raise InputError(
        f"Worker {name!r} has a {type(model).__name__} as its model. "
        'Give a "provider:model" string, a chat model, a Runnable, a graph or a function.'
    )
