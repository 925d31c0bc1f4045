"""An NLI model as a classifier: a text has the label whose hypothesis it entails."""

from collections.abc import Sequence

from fwmatrix import Matrix
from transformer.core import Label

from .encoder import Transformer
from .long_texts import GroupsOfTexts, Windows


def output_named(start: str, outputs: Sequence[Label]) -> int | None:
    """Checkpoints spell them as "entailment", "ENTAILMENT", "not_entailment" and so on."""
    return next((i for i, name in enumerate(outputs) if str(name).lower().startswith(start)), None)


def is_nli(outputs: Sequence[Label]) -> bool:
    return len(outputs) in (2, 3) and output_named("entail", outputs) is not None


class Entailment(GroupsOfTexts):
    """A row of x is a text beside each of `count` hypotheses. A label's logit is that of
    entailment; where a text may have several labels, less that of contradiction."""

    def __init__(self, encoder: Transformer, outputs: Sequence[Label], count: int) -> None:
        super().__init__(encoder)
        self.count, self.entails = count, output_named("entail", outputs) or 0
        against = output_named("contradict", outputs)
        self.contradicts = (0 if self.entails else len(outputs) - 1) if against is None else against

    def _of_texts(self, windows: Windows, logits: Matrix) -> Matrix:
        logits = windows.combined(logits)
        scores = logits[:, self.entails]
        if self.encoder.multilabel:
            scores = scores - logits[:, self.contradicts]
        return scores.reshape(-1, self.count)
