"""OpenAI's and LangChain's own clients, against a server on the loopback address."""

import json

import pytest
from pydantic import BaseModel
from tool_model import TOOLS, user

from transformer.serving import bodies

openai = pytest.importorskip("openai")
pytestmark = pytest.mark.filterwarnings("ignore:deprecated")  # OpenAI's route for completions
MODEL = "own/chat"


class Place(BaseModel):
    city: str


@pytest.fixture(scope="module")
def settings(client):
    own = openai.DefaultHttpxClient(trust_env=False)  # so that no proxy comes between
    with own:
        yield {"base_url": f"{client.base_url}/v1", "api_key": "none", "http_client": own}


@pytest.fixture(scope="module")
def sdk(settings):
    """It checks each response against OpenAI's own types."""
    return openai.OpenAI(**settings, max_retries=0, _strict_response_validation=True)


def test_our_fields_have_openais_names():
    types = openai.types
    kinds = {
        bodies.ChatBody: types.chat.completion_create_params.CompletionCreateParamsStreaming,
        bodies.CompletionBody: types.completion_create_params.CompletionCreateParamsStreaming,
        bodies.EmbeddingBody: types.EmbeddingCreateParams,
    }
    extensions = {"top_k", "min_p", "repetition_penalty", "response_format"}
    extensions |= {"continue_final_message", "chat_template_kwargs"}
    for ours, theirs in kinds.items():
        assert ours.model_fields.keys() - theirs.__annotations__.keys() <= extensions


def test_chat_and_its_stream(sdk):
    assert MODEL in [model.id for model in sdk.models.list()]
    assert sdk.models.retrieve(MODEL).id == MODEL
    asked = {"model": MODEL, "messages": [user("Think.")], "logprobs": True, "top_logprobs": 2}
    whole = sdk.chat.completions.create(**asked)
    message = whole.choices[0].message
    assert (message.content, message.reasoning_content) == ("Yes.", "Let me see.")
    with sdk.chat.completions.stream(**asked, stream_options={"include_usage": True}) as stream:
        final = stream.get_final_completion()
    assert final.choices[0].message.content == "Yes."
    assert final.choices[0].logprobs == whole.choices[0].logprobs
    assert final.usage.total_tokens == whole.usage.total_tokens


@pytest.mark.parametrize("is_streamed", [False, True])
def test_a_tool_is_called_and_its_result_is_read(sdk, is_streamed):
    def ask():
        if not is_streamed:
            return sdk.chat.completions.create(model=MODEL, messages=talk, tools=TOOLS).choices[0]
        with sdk.chat.completions.stream(model=MODEL, messages=talk, tools=TOOLS) as stream:
            return stream.get_final_completion().choices[0]

    talk = [user("Weather in Oslo?")]
    (call,) = (choice := ask()).message.tool_calls
    assert choice.finish_reason == "tool_calls" and not choice.message.content
    assert (call.function.name, json.loads(call.function.arguments)) == (
        "weather",
        {"city": "Oslo"},
    )
    talk += [choice.message, {"role": "tool", "tool_call_id": call.id, "content": "rain"}]
    assert ask().message.content == "It rains."


def test_a_class_is_parsed(sdk):
    asked = {"model": MODEL, "messages": [user("Which city?")], "response_format": Place}
    assert sdk.chat.completions.parse(**asked).choices[0].message.parsed == Place(city="Oslo")
    with pytest.raises(openai.LengthFinishReasonError):
        sdk.chat.completions.parse(**asked, max_completion_tokens=2)


def test_completions_embeddings_and_errors(sdk, settings, tasks):
    asked = {"model": "base", "prompt": "the", "temperature": 0, "logprobs": 2}
    expected = tasks["base"].generate("the", 16, temperature=0)
    assert sdk.completions.create(**asked).choices[0].text == expected
    # Its types have no place for base64, or for a part of a text that is not yet finished.
    lax = openai.OpenAI(**settings)
    assert (
        "".join(c.choices[0].text for c in lax.completions.create(**asked, stream=True)) == expected
    )
    for own, options in [(lax, {}), (sdk, {"encoding_format": "float"})]:
        data = own.embeddings.create(model="encoder", input=["cat", "dog"], **options).data
        assert [each.embedding for each in data] == tasks["encoder"].encode(["cat", "dog"]).tolist()
    with pytest.raises(openai.NotFoundError) as caught:
        sdk.completions.create(model="other", prompt="the")
    assert (caught.value.code, caught.value.param) == ("model_not_found", "model")


@pytest.fixture
def langchain(monkeypatch):
    """Its tiktoken would download a vocabulary, and its tracing would upload the calls."""
    for prefix in ("LANGSMITH", "LANGCHAIN"):
        monkeypatch.setenv(f"{prefix}_TRACING_V2", "false")
    module = pytest.importorskip("langchain_openai")
    for name in ("get_encoding", "encoding_for_model"):
        monkeypatch.setattr(f"tiktoken.{name}", lambda *_: pytest.fail("tiktoken was used"))
    return module


def test_langchains_chat(langchain, settings):
    llm = langchain.ChatOpenAI(model=MODEL, max_tokens=40, stream_usage=True, **settings)
    whole = llm.invoke("Hello")
    first, *others = llm.stream("Hello")
    streamed = sum(others, first)
    assert whole.content == streamed.content == "Hello there."
    assert whole.usage_metadata["total_tokens"] == streamed.usage_metadata["total_tokens"]
    assert llm.with_structured_output(Place).invoke("Which city?") == Place(city="Oslo")

    with_tools, talk = llm.bind_tools(TOOLS), [user("Weather in Oslo?")]
    (call,) = (reply := with_tools.invoke(talk)).tool_calls
    assert (call["name"], call["args"]) == ("weather", {"city": "Oslo"})
    talk += [reply, {"role": "tool", "tool_call_id": call["id"], "content": "rain"}]
    assert with_tools.invoke(talk).content == "It rains."


def test_langchains_embeddings_and_completions(langchain, settings, tasks, monkeypatch):
    embedder = langchain.OpenAIEmbeddings(
        model="encoder", check_embedding_ctx_length=False, **settings
    )
    assert embedder.embed_documents(["a", "dog"]) == tasks["encoder"].encode(["a", "dog"]).tolist()
    writer = langchain.OpenAI(model="base", temperature=0, max_tokens=3, **settings)
    assert writer.batch(["the"] * 20) == [tasks["base"].generate("the", 3, temperature=0)] * 20

    class Bytes:
        encode = encode_ordinary = staticmethod(lambda text, **_: list(text.encode()))

    monkeypatch.setattr("tiktoken.encoding_for_model", lambda _: Bytes)
    with pytest.raises(openai.BadRequestError, match="check_embedding_ctx_length=False"):
        langchain.OpenAIEmbeddings(model="encoder", **settings).embed_query("cat")
