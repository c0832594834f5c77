"""Selectors as plain data, so that reading a journal never runs code, as a pickle could."""

import json
from typing import Any

import numpy as np

from .. import _selectors
from .._selectors import IDSelector
from ._journal import Record

KINDS = {
    name: kind
    for name, kind in vars(_selectors).items()
    if isinstance(kind, type) and issubclass(kind, IDSelector)
}


def selector_to_record(selector: IDSelector) -> Record:
    record: Record = {}

    def describe(part: Any) -> Any:
        if isinstance(part, IDSelector):
            kind = next(kind for kind in type(part).__mro__ if kind in KINDS.values())
            return [kind.__name__, *map(describe, part._arguments)]
        if isinstance(part, np.ndarray) and part.ndim > 0:
            name = f"array{len(record)}"
            record[name] = part
            return name
        return int(part)

    record["selector"] = json.dumps(describe(selector))
    return record


def selector_from_record(record: Record) -> IDSelector:
    def build(part: Any) -> Any:
        if isinstance(part, list):
            return KINDS[part[0]](*map(build, part[1:]))
        return record[part] if isinstance(part, str) else part

    selector: IDSelector = build(json.loads(str(record["selector"])))
    return selector
