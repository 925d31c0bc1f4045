"""What a client is told when it gets no answer, in OpenAI's form."""

from transformer.core import Json
from transformer.tasks.reply_forms import UnfitReplyError
from transformer.tasks.translator import UnfinishedTranslationError

# What the library raises for a mistake in its input.
_MISTAKES = ValueError, TypeError, OverflowError, RecursionError
_MODELS_FAULTS = UnfitReplyError, UnfinishedTranslationError  # which are ValueErrors too
_LONGEST_MESSAGE = 1000  # characters, as it may quote the request
_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}
_TYPES |= {500: "server_error"}


class Refusal(Exception):
    """`param` is the body's field that is at fault."""

    def __init__(
        self,
        status: int,
        message: str,
        *,
        param: str | None = None,
        code: str | None = None,
        headers: dict[str, str] | None = None,
    ) -> None:
        super().__init__(message)
        self.status, self.param, self.code, self.headers = status, param, code, headers

    def to_json(self) -> Json:
        kind = _TYPES.get(self.status, "invalid_request_error")
        message = str(self)[:_LONGEST_MESSAGE]
        return {"error": {"message": message, "type": kind, "param": self.param, "code": self.code}}


def as_refusal(error: Exception) -> Refusal:
    if isinstance(error, Refusal):
        return error
    if isinstance(error, _MODELS_FAULTS):
        return Refusal(500, str(error), code="invalid_model_output")
    if isinstance(error, _MISTAKES):
        return Refusal(400, str(error))
    return Refusal(500, f"the server failed with {type(error).__name__}; its log says where")


def check_length(wanted: int | None, most: int, param: str) -> None:
    if wanted is not None and wanted > most:
        raise Refusal(400, f"{param} may be at most {most:,} on this server", param=param)
