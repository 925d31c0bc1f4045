"""scikit-learn's conventions for an estimator. It is imported only when it is the caller."""

import inspect
import sys
from functools import cache
from importlib import import_module
from typing import Any, ClassVar, TypeVar

from fwmatrix import to_numpy
from fwmatrix.typing import Array
from transformer.core import Json, check_choice

Same = TypeVar("Same")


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

    _KIND: ClassVar[str] = "supervised"  # or "classifier", "transformer" or "unsupervised"

    def get_params(self, deep: bool = True) -> Json:
        """The constructor's keywords, with their present values."""
        return {name: getattr(self, name) for name in self._defaults()}

    def _check_names(self, params: Json) -> None:
        known = self._defaults()
        if unknown := params.keys() - known.keys():
            raise ValueError(
                f"{type(self).__name__} has no option {min(unknown)!r}; it has {', '.join(known)}"
            )

    def __sklearn_tags__(self) -> object:
        from sklearn import utils

        kind, is_classifier = self._KIND, self._KIND == "classifier"
        return utils.Tags(
            kind if is_classifier else None,
            utils.TargetTags(required=kind in ("classifier", "supervised")),
            utils.TransformerTags(preserves_dtype=[]) if kind == "transformer" else None,
            utils.ClassifierTags(multi_label=True) if is_classifier else None,
            input_tags=utils.InputTags(two_d_array=False, string=True),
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


class TableOutput:
    """Lets a transformer give a DataFrame."""

    def set_output(self: Same, *, transform: str | None = None) -> Same:
        """Let `transform` give a "pandas" or "polars" DataFrame, or the "default" array."""
        if transform is not None:
            check_choice("transform", transform, ("default", "pandas", "polars"))
            vars(self)["_sklearn_output_config"] = {"transform": transform}  # where it looks
        return self

    def _as_output(self, values: Array, given: object) -> object:
        sklearn = sys.modules.get("sklearn")
        usual = sklearn.get_config()["transform_output"] if sklearn else "default"
        kind = vars(self).get("_sklearn_output_config", {}).get("transform", usual)
        if kind == "default":
            return values
        frame, names = import_module(kind).DataFrame, self._column_names(values.shape[1]).tolist()
        if kind == "polars":
            return frame(values, schema=names, orient="row")
        return frame(values, columns=names, index=given.index if hasattr(given, "iloc") else None)  # type: ignore[attr-defined]

    def _column_names(self, count: int) -> Array:
        return to_numpy([f"{type(self).__name__.lower()}{i}" for i in range(count)], dtype=object)
