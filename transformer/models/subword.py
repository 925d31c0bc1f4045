"""The Classifier that TextClassifier trains."""

from typing import Any, ClassVar

from .encoder import Classifier


class SubwordClassifier(Classifier):
    """A Classifier whose every token is a bag of feature ids, each below `vocab_size`."""

    _stack_options: ClassVar[dict[str, Any]] = {"embedding": "bags"}

    def _check_data(self, *data: Any) -> None:
        """The task makes the rows itself."""
