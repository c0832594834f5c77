"""Settings for one search. What is left as None is the index's."""

from dataclasses import dataclass

from . import _core
from ._arrays import as_integer
from ._selectors import Filter, as_selector


@dataclass(slots=True, kw_only=True, eq=False)
class SearchParameters:
    sel: Filter | None = None


@dataclass(slots=True, kw_only=True, eq=False)
class SearchParametersIVF(SearchParameters):
    nprobe: int | None = None
    max_codes: int | None = None


@dataclass(slots=True, kw_only=True, eq=False)
class SearchParametersAPS(SearchParametersIVF):
    recall_target: float | None = None
    confidence: float | None = None
    adaptive: bool | None = None
    label: str | None = None


def settings_for(
    params: SearchParameters | None,
    sel: Filter | None,
    recall_target: float | None,
    confidence: float | None,
    label: str | None,
) -> _core.Settings | None:
    """Join a call's keywords and its `params`. A keyword wins, but two filters both apply."""
    nprobe = max_codes = 0
    adaptive = None
    if params is None:
        if sel is None and recall_target is None and confidence is None and label is None:
            return None
    elif not isinstance(params, SearchParameters):
        kind = type(params)
        raise TypeError(
            f"params must be faiss_aps.SearchParameters, not {kind.__module__}.{kind.__name__}"
        )
    else:
        if params.sel is not None:
            sel = params.sel if sel is None else as_selector(sel) & params.sel
        if isinstance(params, SearchParametersIVF):
            nprobe = 0 if params.nprobe is None else as_integer("nprobe", params.nprobe, 1)
            max_codes = as_integer("max_codes", params.max_codes or 0, 0)
        if isinstance(params, SearchParametersAPS):
            recall_target = params.recall_target if recall_target is None else recall_target
            confidence = params.confidence if confidence is None else confidence
            adaptive = params.adaptive
            label = params.label if label is None else label
    if not isinstance(label, str | None):
        raise TypeError(f"label must be a string, and is {label!r}")
    selector = None if sel is None else as_selector(sel)._core
    return _core.Settings(
        selector, nprobe, max_codes, recall_target, confidence, adaptive, label or ""
    )
