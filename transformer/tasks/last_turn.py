"""What a model has read of a conversation, kept for its next turn."""

from fwmatrix import Matrix
from transformer.decoding.states import Sliding
from transformer.models.language import LanguageModel
from transformer.text.subwords import shared_length


class LastTurn:
    """It serves one reply at a time."""

    def __init__(self, model: LanguageModel) -> None:
        self.state: Sliding = model._start(1)
        self._model, self._weights = model, _signs_of_weights(model)

    def is_of(self, model: LanguageModel) -> bool:
        return model is self._model and _signs_of_weights(model) == self._weights

    def unread(self, prompt: list[int]) -> list[int]:
        """Goes back to where the prompt parts from the last one. A token at least is left."""
        (read,) = self.state.rows
        shared = shared_length(read, prompt[:-1])
        if read:
            self.state.truncate(shared)
        return prompt[shared:]


def _signs_of_weights(model: LanguageModel) -> list[object]:
    """A packed weight cannot change, but can be replaced. A Matrix can change in place."""
    stored = (parameter.stored for parameter in model.parameters().values())
    return [each.sum() if isinstance(each, Matrix) else each for each in stored]
