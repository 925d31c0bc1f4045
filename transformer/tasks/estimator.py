"""scikit-learn's conventions for an estimator. It is imported only when it is the caller."""

import inspect
import sys
from functools import cache
from typing import Any

from transformer.core import Json


class NotFittedError(ValueError, AttributeError):
    """Where scikit-learn is in use, what is raised is its NotFittedError too."""


@cache
def _also(theirs: type) -> type[NotFittedError]:
    return type("NotFittedError", (NotFittedError, theirs), {"__module__": theirs.__module__})


def not_fitted(message: str) -> NotFittedError:
    theirs = sys.modules.get("sklearn.exceptions")
    return (_also(theirs.NotFittedError) if theirs else NotFittedError)(message)


class Estimator:
    """A subclass's constructor only stores its keywords, under their own names."""

    def get_params(self, deep: bool = True) -> Json:
        """The constructor's keywords, with their present values."""
        return {name: getattr(self, name) for name in self._defaults()}

    def _check_names(self, params: Json) -> None:
        known = self._defaults()
        if unknown := params.keys() - known.keys():
            raise ValueError(
                f"{type(self).__name__} has no option {min(unknown)!r}; it has {', '.join(known)}"
            )

    def __repr__(self) -> str:
        defaults = self._defaults()
        changed = [f"{k}={v!r}" for k, v in self.get_params().items() if v != defaults[k]]
        return f"{type(self).__name__}({', '.join(changed)})"

    @classmethod
    def _defaults(cls) -> Json:
        """Of a subclass that passes `**options` on, its own keywords and its parents'."""
        defaults: Json = {}
        for owner in cls.__mro__[: cls.__mro__.index(Estimator)]:
            declared = inspect.signature(owner).parameters.values()
            named = {p.name: p.default for p in declared if p.kind != p.VAR_KEYWORD}
            defaults = named | defaults
            if len(named) == len(declared):
                break
        return defaults


class WeightRouting:
    """Lets a Pipeline or a search hand `sample_weight` on, where metadata routing is enabled."""

    def set_fit_request(self, *, sample_weight: bool | str | None) -> "WeightRouting":
        """Say whether `fit` wants the weights, or under which other name. Returns the estimator."""
        return self._request("fit", sample_weight)

    def set_score_request(self, *, sample_weight: bool | str | None) -> "WeightRouting":
        """The same for `score`."""
        return self._request("score", sample_weight)

    def get_metadata_routing(self) -> Any:
        """scikit-learn's record of those requests."""
        from sklearn.utils.metadata_routing import MetadataRequest

        routing = MetadataRequest(owner=type(self).__name__)
        for method in ("fit", "score"):
            getattr(routing, method).add_request(param="sample_weight", alias=None)
        return vars(self).get("_metadata_request", routing)  # the attribute that `clone` keeps

    def _request(self, method: str, alias: bool | str | None) -> "WeightRouting":
        self._metadata_request = self.get_metadata_routing()
        getattr(self._metadata_request, method).add_request(param="sample_weight", alias=alias)
        return self


def tags(kind: str | None) -> object:
    """Of a "classifier", or with None of a transformer, that takes a list of texts."""
    from sklearn import utils

    return utils.Tags(
        kind,
        utils.TargetTags(required=kind is not None),
        transformer_tags=None if kind else utils.TransformerTags(preserves_dtype=[]),
        classifier_tags=utils.ClassifierTags() if kind else None,
        input_tags=utils.InputTags(two_d_array=False, string=True),
    )
