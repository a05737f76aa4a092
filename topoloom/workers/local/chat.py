"""`LocalChatModel`: LangChain's chat interface over a model that runs in this process."""

import asyncio
import queue
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Self

from langchain_core.callbacks import AsyncCallbackManagerForLLMRun, CallbackManagerForLLMRun
from langchain_core.language_models import BaseChatModel, LangSmithParams, LanguageModelInput
from langchain_core.language_models.chat_models import agenerate_from_stream, generate_from_stream
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage, UsageMetadata
from langchain_core.outputs import ChatGenerationChunk, ChatResult
from langchain_core.runnables import Runnable
from langchain_core.tools import BaseTool
from langchain_core.utils.function_calling import convert_to_openai_tool
from pydantic import ConfigDict, Field, PrivateAttr, ValidationError, field_validator

from topoloom.errors import InputError, first_problem, needs_extra
from topoloom.workers.local.batching import Batcher, batcher_for
from topoloom.workers.local.conversation import as_conversation
from topoloom.workers.local.loading import Source
from topoloom.workers.local.requests import Completion, GenerationRequest, SamplingParams, Update
from topoloom.workers.local.tool_calls import ToolPrompt, read_call


class LocalChatModel(BaseChatModel):
    """A causal or seq2seq Hugging Face model as a LangChain chat model.

    Weights load at the first call, once a process. Concurrent calls, from any thread or event
    loop, are decoded in one batch. Each setting from `max_tokens` on is also a call argument.

    Attributes:
        model: A name on the Hugging Face hub, or a folder.
        adapter: A LoRA adapter's folder or hub name, merged into the weights.
        device: A torch device. By default CUDA or MPS where present, and otherwise the CPU.
        dtype: By default `float32` on a CPU, and the checkpoint's own type elsewhere.
        streaming: Send tokens to callbacks during `invoke` too.
        max_tokens: A reply cut off here has the `finish_reason` "length".
        temperature: 0 takes the likeliest token.
        top_p: Sample only from the likeliest tokens that hold this much probability.
        seed: Makes sampling repeatable. Without one, torch's global generator is used.
        stop: Strings that end the reply, and are left out of it.
        grammar: An llguidance Lark grammar that the reply must match.
        logprobs: Put `prompt_token_ids`, `token_ids` and `logprobs` in `response_metadata`. Each
            log-probability is under the distribution that the token was drawn from: after the
            grammar, the temperature (1 when greedy) and `top_p`.
        context_window: Replaces the window that the model's configuration states.
    """

    model_config = ConfigDict(extra="forbid")

    model: str = Field(min_length=1)
    adapter: str | None = None
    device: str | None = None
    dtype: str | None = None
    streaming: bool = False
    max_tokens: int = Field(512, ge=1)
    temperature: float = Field(0.0, ge=0, allow_inf_nan=False)
    top_p: float = Field(1.0, gt=0, le=1)
    seed: int | None = Field(None, ge=0, lt=2**64)
    stop: list[str] | None = None
    grammar: str | None = None
    logprobs: bool = False
    context_window: int | None = Field(None, ge=1)

    _wrapped: Batcher | None = PrivateAttr(None)

    @field_validator("model", "adapter", mode="before")
    @classmethod
    def _accept_paths(cls, name: object) -> object:
        return str(name) if isinstance(name, Path) else name

    def __init__(self, **settings: Any) -> None:
        with needs_extra("learn", "A local model"):
            for package in ("torch", "transformers", "llguidance"):
                if find_spec(package) is None:
                    raise ModuleNotFoundError(name=package)
        super().__init__(**settings)

    @classmethod
    def wrap(cls, model: Any, tokenizer: Any, **settings: Any) -> Self:
        """A chat model over weights already in memory, such as those that a trainer is updating.

        Each call sees the weights as they are then. Call `model.eval()` first to stop dropout.
        """
        from topoloom.workers.local.decoding import Decoder
        from topoloom.workers.local.weights import Weights

        chat = cls(model=model.name_or_path or type(model).__name__, **settings)
        chat._wrapped = Batcher(lambda: Decoder(Weights(model, tokenizer), in_training=True))
        return chat

    def load(self) -> None:
        """Load the weights now, downloading them if need be, rather than at the first call."""
        self._batcher().load()

    def bind_tools(
        self,
        tools: Sequence[dict[str, Any] | type | Callable[..., Any] | BaseTool],
        *,
        tool_choice: dict[str, Any] | str | bool | None = None,
        **kwargs: Any,
    ) -> Runnable[LanguageModelInput, AIMessage]:
        """Offer tools. A reply is text or one call, whose arguments fit the tool's schema."""
        # Every call is strict, and there is never more than one.
        kwargs.pop("strict", None)
        kwargs.pop("parallel_tool_calls", None)
        described = [convert_to_openai_tool(tool) for tool in tools]
        return self.bind(tools=described, tool_choice=tool_choice, **kwargs)

    def _stream(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: CallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> Iterator[ChatGenerationChunk]:
        updates: queue.SimpleQueue[Update] = queue.SimpleQueue()
        request, reply = self._submit(messages, updates.put, stop=stop, **kwargs)
        try:
            while not reply.ended:
                yield from reply.chunks(updates.get())
        finally:
            request.cancelled.set()

    async def _astream(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: AsyncCallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> AsyncIterator[ChatGenerationChunk]:
        updates: asyncio.Queue[Update] = asyncio.Queue()
        loop = asyncio.get_running_loop()

        def report(update: Update) -> None:
            with suppress(RuntimeError):  # The caller's loop has closed.
                loop.call_soon_threadsafe(updates.put_nowait, update)

        request, reply = self._submit(messages, report, stop=stop, **kwargs)
        try:
            while not reply.ended:
                for chunk in reply.chunks(await updates.get()):
                    yield chunk
        finally:
            request.cancelled.set()

    def _generate(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: CallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> ChatResult:
        return generate_from_stream(self._stream(messages, stop, **kwargs))

    async def _agenerate(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: AsyncCallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> ChatResult:
        return await agenerate_from_stream(self._astream(messages, stop, **kwargs))

    def _submit(
        self,
        messages: list[BaseMessage],
        report: Callable[[Update], None],
        *,
        tools: Sequence[dict[str, Any]] = (),
        tool_choice: Any = None,
        **overrides: Any,
    ) -> tuple[GenerationRequest, _ChunkBuilder]:
        call = self._with(overrides)
        tool_prompt = ToolPrompt.choose(tools, tool_choice)
        if tool_prompt and call.grammar:
            raise InputError("Tool calls have a grammar of their own. Pass tools or a grammar.")
        sampling = SamplingParams(
            max_tokens=call.max_tokens,
            temperature=call.temperature,
            top_p=call.top_p,
            seed=call.seed,
            stop=tuple(filter(None, call.stop or ())),
            grammar=tool_prompt.grammar if tool_prompt else call.grammar,
            context_window=call.context_window,
        )
        request = GenerationRequest(
            as_conversation(messages, tool_prompt.instructions if tool_prompt else ""),
            sampling,
            report,
        )
        self._batcher().submit(request)
        return request, _ChunkBuilder(call, may_call=tool_prompt is not None)

    def _with(self, overrides: dict[str, Any]) -> LocalChatModel:
        """This model's settings with one call's arguments in their place, checked likewise."""
        given = {
            name: value
            for name, value in overrides.items()
            if value is not None and name != "stream" and not name.startswith("ls_")
        }
        if fixed := given.keys() & {"model", "adapter", "device", "dtype"}:
            raise InputError(f"{min(fixed)} is not a call argument. Make another LocalChatModel.")
        try:
            return LocalChatModel(**self._identifying_params | given) if given else self
        except ValidationError as error:
            raise InputError(f"A local model cannot take {first_problem(error)}.") from error

    def _batcher(self) -> Batcher:
        if self._wrapped is not None:
            return self._wrapped
        adapter = self.adapter and _locate(self.adapter)
        return batcher_for(Source(_locate(self.model), adapter, self.device, self.dtype))

    @property
    def _llm_type(self) -> str:
        return "topoloom-local"

    @property
    def _identifying_params(self) -> dict[str, Any]:
        return self.model_dump(include=set(LocalChatModel.__annotations__))

    def _get_ls_params(self, stop: list[str] | None = None, **kwargs: Any) -> LangSmithParams:
        return super()._get_ls_params(stop, **kwargs) | LangSmithParams(ls_provider="local")


def _locate(name: str) -> str:
    """A folder's full path, so that its spellings share one copy, or else the hub name."""
    folder = Path(name).expanduser()
    return str(folder.resolve()) if folder.is_dir() else name


class _ChunkBuilder:
    """Turns a request's updates into message chunks. A tool call is held back until it is whole."""

    def __init__(self, settings: LocalChatModel, *, may_call: bool) -> None:
        self.ended = False
        self._settings = settings
        self._is_call: bool | None = None if may_call else False

    def chunks(self, update: Update) -> Iterator[ChatGenerationChunk]:
        if isinstance(update, Exception):
            raise update
        if isinstance(update, Completion):
            self.ended = True
            yield ChatGenerationChunk(message=self._last_chunk(update))
            return
        if self._is_call is None:
            self._is_call = update.startswith("{")
        if not self._is_call:
            yield ChatGenerationChunk(message=AIMessageChunk(content=update))

    def _last_chunk(self, completion: Completion) -> AIMessageChunk:
        read, written = len(completion.prompt_token_ids), len(completion.token_ids)
        metadata: dict[str, Any] = {
            "model_name": self._settings.model,
            "finish_reason": completion.finish_reason,
        }
        if self._settings.logprobs:
            metadata["prompt_token_ids"] = completion.prompt_token_ids
            metadata["token_ids"] = completion.token_ids
            metadata["logprobs"] = completion.logprobs
        text, calls = "", []
        if self._is_call:
            try:
                calls = [read_call(completion.text)]
                metadata["finish_reason"] = "tool_calls"
            except ValueError:  # It was cut off, and half a call must never be run.
                text = completion.text
        return AIMessageChunk(
            content=text,
            tool_call_chunks=calls,
            response_metadata=metadata,
            usage_metadata=UsageMetadata(
                input_tokens=read, output_tokens=written, total_tokens=read + written
            ),
            chunk_position="last",
        )
