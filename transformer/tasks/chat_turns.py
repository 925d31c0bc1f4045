"""From the conversations that `chat` is given to their prompts, and the forms of their replies."""

from collections.abc import Iterable, Mapping

from transformer.text.conversation import Conversation, as_conversation
from transformer.text.reply_parts import END_THINK, THINK

from .fitted_generator import FittedGenerator, Prompt
from .reply_forms import ReplyForm, tool_use
from .reply_options import ChatOptions

_TAIL = 16  # tokens, in which a prompt may open or close the reasoning


def chat_turns(
    fitted: FittedGenerator, talks: Iterable[object], options: ChatOptions
) -> list[tuple[Prompt, ReplyForm]]:
    """Conversations with the same tools share a form, whose grammar is then compiled once."""
    template, continues = fitted.template, bool(options.get("continue_final_message"))
    variables = options.get("template_options") or {}
    turns: list[tuple[Prompt, ReplyForm]] = []
    last = None
    for talk in talks:
        conversation = as_conversation(talk, options.get("tools"))
        prompt = _prompt(fitted, conversation, variables, continues)
        choice = options.get("tool_choice"), options.get("parallel_tool_calls")
        use = template.source(conversation, variables), tool_use(conversation.tools, *choice)
        form = turns[-1][1] if use == last else ReplyForm(fitted, options.get("json_schema"), *use)
        if form.is_fixed and continues and not prompt.is_thinking:
            raise ValueError(
                "a schema or a required call is for a whole message, so it cannot go with "
                "continue_final_message"
            )
        turns.append((prompt, form))
        last = use
    return turns


def _prompt(
    fitted: FittedGenerator,
    conversation: Conversation,
    options: Mapping[str, object],
    continues: bool,
) -> Prompt:
    *earlier, final = conversation.messages
    begun = final["content"] if continues and isinstance(final["content"], str) else ""
    if has_space := fitted.defers_space(begun):
        conversation = Conversation([*earlier, final | {"content": begun[:-1]}], conversation.tools)
    tokenizer, window = fitted.tokenizer, fitted.model.max_seq_len
    ids = fitted.template.prompt(tokenizer, conversation, options, continues)
    if not 0 < len(ids) < window:
        raise ValueError(
            f"the conversation has {len(ids)} tokens, and the model's window of {window} must hold "
            "the reply too; leave out its older turns"
        )
    if continues:
        is_thinking = begun.lstrip().startswith(THINK) and END_THINK not in begun
        return Prompt(ids, has_space, is_thinking=is_thinking)
    tail = tokenizer.backend.decode(ids[-_TAIL:], skip_special_tokens=False).rstrip()
    return Prompt(
        ids, runs_on=False, is_thinking=tail.endswith(THINK), may_think=not tail.endswith(END_THINK)
    )
