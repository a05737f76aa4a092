"""One row for each provider. The rest of Topoloom knows no provider by name.

Each row was read from the provider's own Python client, and `tests/providers` runs it against
that client. Errors are read in `errors.py` for all at once, since a Runnable may hold any of them.
"""

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

from langchain_core.messages import BaseMessage

from topoloom.workers.providers import quirks
from topoloom.workers.providers.media import Images

# Models that think before they answer unless told otherwise. One with open weights may be served
# with a short context, so it counts only where the host accepts a limit above what it can write.
_HOSTED_REASONERS = (
    r"(?<![a-z])(o[1-9]\b|gpt-[5-9](?![\d.]*-chat)|grok-[3-9]|magistral)"
    r"|gemini-(2\.5|[3-9])|claude-[a-z]+-[5-9]|deepseek-(reasoner|v[4-9])"
)
_OPEN_REASONERS = r"deepseek-r1|qwq|qwen3|gpt-oss|thinking"
# Models whose chat template writes the tag that opens their reasoning, so that the reply lacks it.
OPENED_BY_TEMPLATE = r"deepseek-r1|qwq|thinking"


@dataclass(frozen=True)
class Provider:
    """How to hold one provider to the guarantees. The defaults are for one that we do not know.

    Attributes:
        extra: Topoloom's extra that installs its client.
        prefixes: What comes before the colon in a model's string.
        classes: The names of its LangChain classes, or of one of their bases.
        hosts: Its own domains. Its key in the environment goes to no other address.
        with_key: The arguments that give its client a key.
        one_request: The changes that turn off a model's own retries and default timeouts.
        arguments: The arguments for one call, from the model, the messages and those given.
        connection: The object that keeps a model's connections, and `connection_fields` the fields
            that must be left out for a copy of the model to open its own.
        is_async: Its connections belong to the event loop that opened them.
        good_endings: The reasons for stopping after which a reply is whole. `none` is no reason.
        reasoners: A pattern for the names of the models that get room to think.
        structured_output: It can hold a reply to a JSON schema.
        images: How many tokens it makes of an image.
        document: Rewrites a document's block into one that it accepts.
    """

    extra: str = ""
    prefixes: tuple[str, ...] = ()
    classes: tuple[str, ...] = ()
    hosts: tuple[str, ...] = ()
    with_key: Callable[[str, dict[str, Any]], dict[str, Any]] = quirks.key_as_argument
    one_request: Callable[[Any, float | None], dict[str, Any]] = quirks.warn_of_retries
    arguments: Callable[[Any, Sequence[BaseMessage], dict[str, Any]], dict[str, Any]] | None = None
    connection: Callable[[Any], Any] | None = None
    connection_fields: tuple[str, ...] = ("client", "async_client")
    is_async: bool = True
    good_endings: str = (
        "none stop end_turn stop_sequence eos eos_token complete completed finish finished "
        "tool_calls tool_call tool_use function_call"
    )
    reasoners: str = _HOSTED_REASONERS
    structured_output: bool = False
    images: Images = Images(least=2_500, patch=16, per_patch=1, most=25_000)  # noqa: RUF009
    document: Callable[[dict[str, Any]], dict[str, Any]] | None = None


UNKNOWN = Provider()

OPENAI = Provider(
    extra="openai",
    prefixes=("openai",),
    classes=("BaseChatOpenAI",),
    hosts=("openai.com",),
    one_request=quirks.openai_once,
    arguments=quirks.openai_schema,
    connection=attrgetter("root_async_client"),
    connection_fields=("client", "async_client", "root_client", "root_async_client"),
    # `completed` is the Responses API's. The last four come from servers that imitate OpenAI's.
    good_endings="stop tool_calls function_call completed eos eos_token end_turn stop_sequence",
    structured_output=True,
    # Some models count up to eight tiles of 170 tokens, and others patches at up to 2.46 each.
    images=Images(least=1_445, patch=32, per_patch=2.5, most=25_000),
)
# Each customer has an address of their own, so there is no host to keep the key for.
AZURE = dataclasses.replace(
    OPENAI, extra="azure", prefixes=("azure_openai",), classes=("AzureChatOpenAI",), hosts=()
)
DEEPSEEK = dataclasses.replace(
    OPENAI,
    extra="deepseek",
    prefixes=("deepseek",),
    classes=("ChatDeepSeek",),
    hosts=("deepseek.com",),
    arguments=quirks.deepseek_reasoning,
    good_endings="stop tool_calls",
    structured_output=False,
)
ANTHROPIC = Provider(
    extra="anthropic",
    prefixes=("anthropic",),
    classes=("ChatAnthropic",),
    hosts=("anthropic.com",),
    one_request=quirks.anthropic_once,
    connection=attrgetter("_async_client"),
    connection_fields=(),
    good_endings="end_turn stop_sequence tool_use",
    structured_output=True,
    images=Images(least=100, patch=28, per_patch=1.05, most=4_800),
    document=quirks.pdf_or_text,
)
ANTHROPIC_ON_BEDROCK = dataclasses.replace(
    ANTHROPIC,
    extra="bedrock",
    prefixes=("anthropic_bedrock",),
    classes=("ChatAnthropicBedrock",),
    hosts=(),
)
GEMINI = Provider(
    extra="gemini",
    prefixes=("google_genai",),
    classes=("ChatGoogleGenerativeAI",),
    hosts=("googleapis.com",),
    one_request=quirks.gemini_once,
    connection=attrgetter("client"),
    good_endings="stop",
    structured_output=True,
)
BEDROCK_CONVERSE = Provider(
    extra="bedrock",
    prefixes=("bedrock_converse",),
    classes=("ChatBedrockConverse",),
    one_request=quirks.bedrock_once,
    connection=attrgetter("client"),
    is_async=False,
    good_endings="end_turn stop_sequence tool_use",
    structured_output=True,
    document=quirks.plain_name,
)
# Each maker has its own words here, and some have none. The client itself notices a cut stream.
BEDROCK_INVOKE = dataclasses.replace(
    BEDROCK_CONVERSE,
    prefixes=("bedrock",),
    classes=("ChatBedrock",),
    good_endings=UNKNOWN.good_endings,
    structured_output=False,
    document=quirks.pdf_or_text,
)
OPENROUTER = Provider(
    extra="openrouter",
    prefixes=("openrouter",),
    classes=("ChatOpenRouter",),
    hosts=("openrouter.ai",),
    one_request=quirks.openrouter_once,
    connection=attrgetter("client.sdk_configuration.async_client"),
    good_endings="stop tool_calls",
    reasoners=f"{_HOSTED_REASONERS}|{_OPEN_REASONERS}",
    structured_output=True,
)
GROQ = Provider(
    extra="groq",
    prefixes=("groq",),
    classes=("ChatGroq",),
    hosts=("groq.com",),
    one_request=quirks.groq_once,
    connection=attrgetter("async_client._client"),
    good_endings="stop tool_calls function_call",
    structured_output=True,
)
MISTRAL = Provider(
    extra="mistral",
    prefixes=("mistralai",),
    classes=("ChatMistralAI",),
    hosts=("mistral.ai",),
    one_request=quirks.mistral_once,
    connection=attrgetter("async_client"),
    good_endings="stop tool_calls",
    structured_output=True,
)
# Its client never retries, and has no timeout.
OLLAMA = Provider(
    extra="ollama",
    prefixes=("ollama",),
    classes=("ChatOllama",),
    hosts=("ollama.com",),
    with_key=quirks.key_as_header,
    arguments=quirks.ollama_limit,
    connection=attrgetter("_async_client._client"),
    good_endings="stop",
    reasoners=_OPEN_REASONERS,
    structured_output=True,
)

PROVIDERS = (
    *(OPENAI, AZURE, DEEPSEEK, ANTHROPIC, ANTHROPIC_ON_BEDROCK, GEMINI),
    *(BEDROCK_CONVERSE, BEDROCK_INVOKE, OPENROUTER, GROQ, MISTRAL, OLLAMA),
)


def by_prefix(prefix: str | None) -> Provider:
    return next((each for each in PROVIDERS if prefix in each.prefixes), UNKNOWN)


def by_class(model: object) -> Provider:
    """The provider of a chat model, by its nearest class that the table names."""
    names = [kind.__name__ for kind in type(model).__mro__]
    return next((each for name in names for each in PROVIDERS if name in each.classes), UNKNOWN)
