"""What each route's body may hold. A field is honoured, known to be harmless, or refused.

Messages, tools and schemas are checked by the task, as they are for any other caller.
"""

import reprlib
from typing import Annotated, ClassVar, Literal, TypeVar

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    model_validator,
)
from pydantic_core import from_json

from .errors import Refusal

MOST_TEXTS, LONGEST_TEXT = 2048, 100_000  # in a request; and the characters in one of them
MOST_CHOICES = 32  # `n` times the prompts
MOST_BIASES = 1024


def _listed(value: object) -> object:
    return [value] if isinstance(value, str) else value


def _few(biases: object) -> object:
    """Pydantic would check a dict's length only after it had made an error for each item."""
    if isinstance(biases, dict) and len(biases) > MOST_BIASES:
        raise ValueError(f"it may have at most {MOST_BIASES} tokens")
    return biases


def _not_token_ids(value: object) -> object:
    first = value
    while isinstance(first, list) and first:
        first = first[0]
    if isinstance(value, list) and isinstance(first, int):
        raise ValueError(
            "give text, since token ids belong to one tokenizer. With LangChain, set "
            "OpenAIEmbeddings(check_embedding_ctx_length=False)"
        )
    return _listed(value)


Item = TypeVar("Item")
Some = Annotated[list[Item], Field(fail_fast=True)]  # or a million items would each get an error
Object = dict[str, object]
Text = Annotated[str, Field(max_length=LONGEST_TEXT)]
Prompt = Annotated[str, Field(max_length=1_000_000)]  # more would take seconds to tokenize
Texts = Annotated[
    Some[Text], Field(min_length=1, max_length=MOST_TEXTS), BeforeValidator(_not_token_ids)
]
Count = Annotated[int, Field(ge=1, lt=1 << 31)]
Share = Annotated[float, Field(ge=0, le=1)]
Penalty = Annotated[float, Field(ge=-2, le=2)]
Likeliest = Annotated[int, Field(ge=0, le=20)]
Stop = Annotated[str, Field(max_length=1000)]
TokenId = Annotated[str, Field(pattern=r"^[0-9]{1,9}$")]
Bias = Annotated[dict[TokenId, Annotated[float, Field(ge=-100, le=100)]], BeforeValidator(_few)]


class Fields(BaseModel):
    """A field that is null counts as absent."""

    model_config = ConfigDict(strict=True, allow_inf_nan=False)
    HARMLESS: ClassVar[frozenset[str]] = frozenset()  # they could not change the answer

    @model_validator(mode="before")
    @classmethod
    def _only_known(cls, fields: object) -> object:
        if not isinstance(fields, dict):
            raise ValueError("it must be a JSON object")
        given = {name: value for name, value in fields.items() if value is not None}
        known = {field.alias or name for name, field in cls.model_fields.items()}
        if unknown := given.keys() - known - cls.HARMLESS:
            raise ValueError(f"the field {reprlib.repr(min(unknown))} is not supported")
        return given


class Body(Fields):
    HARMLESS = frozenset(["user"])
    model: str

    @property
    def places(self) -> int:
        """How many requests it counts as."""
        return 1


class EmbeddingBody(Body):
    input: Texts
    encoding_format: Literal["float", "base64"] = "float"
    dimensions: Count | None = None


class RerankBody(Body):
    query: Text
    documents: Annotated[Some[Text], Field(max_length=MOST_TEXTS)]
    top_n: Count | None = None
    return_documents: bool = False


class PredictBody(Body):
    input: Texts
    threshold: Share | None = None
    unknown: str | None = None
    beam_size: Annotated[int, Field(ge=1, le=16)] | None = None
    max_new_tokens: Count | None = None


class StreamOptions(Fields):
    HARMLESS = frozenset(["include_obfuscation"])
    include_usage: bool = False


class NamedSchema(Fields):
    HARMLESS = frozenset(["name", "description", "strict"])  # a schema is always enforced
    definition: Object = Field(alias="schema")


class ResponseFormat(Fields):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: NamedSchema | None = None

    @model_validator(mode="after")
    def _is_whole(self) -> "ResponseFormat":
        if (self.type == "json_schema") != (self.json_schema is not None):
            raise ValueError('json_schema and the type "json_schema" must be given together')
        return self

    @property
    def definition(self) -> Object | None:
        if self.json_schema:
            return self.json_schema.definition
        return {"type": "object"} if self.type == "json_object" else None


class Sampling(Fields):
    """These go to the generator as they are."""

    temperature: Annotated[float, Field(ge=0, le=2)] | None = None
    top_k: Count | None = None
    top_p: Share | None = None
    min_p: Share | None = None
    presence_penalty: Penalty | None = None
    frequency_penalty: Penalty | None = None
    repetition_penalty: Annotated[float, Field(ge=0.1, le=10)] | None = None
    stop: Annotated[Some[Stop], Field(max_length=16), BeforeValidator(_listed)] | None = None


class GenerationBody(Body, Sampling):
    HARMLESS = Body.HARMLESS | {
        "metadata", "prompt_cache_key", "prompt_cache_options", "prompt_cache_retention",
        "safety_identifier", "service_tier",
    }  # fmt: skip
    max_tokens: Count | None = None
    n: Count = 1
    seed: Annotated[int, Field(ge=-(1 << 63), lt=1 << 64)] | None = None
    logit_bias: Bias | None = None
    response_format: ResponseFormat | None = None
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()

    @model_validator(mode="after")
    def _has_few_choices(self) -> "GenerationBody":
        if self.places > MOST_CHOICES:
            raise ValueError(f"n times the number of prompts may be at most {MOST_CHOICES}")
        return self

    @property
    def places(self) -> int:
        return self.n

    @property
    def limit(self) -> int | None:
        """On a choice's tokens."""
        return self.max_tokens


class ChatBody(GenerationBody):
    HARMLESS = GenerationBody.HARMLESS | {"prediction"}  # which only makes a reply sooner
    messages: Annotated[Some[Object], Field(min_length=1)]
    max_completion_tokens: Count | None = None
    tools: Annotated[Some[Object], Field(max_length=128)] | None = None
    tool_choice: object = None
    parallel_tool_calls: bool | None = None
    logprobs: bool = False
    top_logprobs: Likeliest = 0
    continue_final_message: bool | None = None
    chat_template_kwargs: Object | None = None
    store: Literal[False] = False
    modalities: Some[Literal["text"]] | None = None

    @model_validator(mode="after")
    def _agrees(self) -> "ChatBody":
        if self.top_logprobs and not self.logprobs:
            raise ValueError("top_logprobs needs logprobs to be true")
        if len({self.max_tokens, self.max_completion_tokens} - {None}) > 1:
            raise ValueError("max_tokens and max_completion_tokens differ; give one of them")
        return self

    @property
    def limit(self) -> int | None:
        return self.max_completion_tokens or self.max_tokens


class CompletionBody(GenerationBody):
    prompt: Annotated[Some[Prompt], Field(min_length=1), BeforeValidator(_not_token_ids)]
    logprobs: Likeliest | None = None
    echo: bool = False
    best_of: Count = 1
    suffix: Literal[""] = ""

    @model_validator(mode="after")
    def _agrees(self) -> "CompletionBody":
        if self.best_of not in (1, self.n):
            raise ValueError("best_of is not supported; ask for n choices with their logprobs")
        if self.echo and self.logprobs is not None:
            raise ValueError("a prompt's logprobs are not supported; give echo or logprobs")
        return self

    @property
    def places(self) -> int:
        return self.n * len(self.prompt)


Kind = TypeVar("Kind", bound=Body)


def parsed(data: bytearray, kind: type[Kind]) -> Kind:
    """The parser refuses NaN, half a pair of surrogates, endless digits and deep nesting."""
    try:
        return kind.model_validate(from_json(data, allow_inf_nan=False, cache_strings=False))
    except ValidationError as error:
        first = error.errors(include_url=False, include_input=False)[0]
        place = ".".join(map(str, first["loc"]))[:100]
        message = f"{place or 'the body'}: {first['msg'].removeprefix('Value error, ')}"
        raise Refusal(400, message, param=place or None) from None
    except ValueError as error:
        raise Refusal(400, f"the body is not valid JSON: {error}") from None
