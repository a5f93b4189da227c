"""Stata and SPSS files, parsed by pandas."""

import io
import struct
from collections.abc import Callable, Iterator
from typing import Any

import pyarrow as pa

from hcf_spark.errors import InputError, PlatformError
from hcf_spark.names import NON_ANSWER, has_name
from hcf_spark.readers.frames import convert_pandas
from hcf_spark.readers.request import ReadRequest


def read_stata(stream: io.BufferedReader, request: ReadRequest) -> Iterator[pa.Table]:
    import pandas as pd

    yield _read_labelled(pd.read_stata, stream.read(), "a Stata", (ValueError, struct.error), request)


def read_spss(stream: io.BufferedReader, request: ReadRequest) -> Iterator[pa.Table]:
    import pandas as pd

    try:
        from pyreadstat import ReadstatError
    except ImportError:
        raise PlatformError(
            f'{request.source_name} is an SPSS file: install the extra `spss`, as ".[spss]"'
        ) from None
    yield _read_labelled(pd.read_spss, stream.read(), "an SPSS", ReadstatError, request)


def _read_labelled(read: Callable, content: bytes, kind: str, errors: Any, request: ReadRequest) -> pa.Table:
    """Keep the codes of ratings, ids and 0/1 columns. Use any other column's labels, if every code has one."""
    try:
        frame = read(io.BytesIO(content), convert_categoricals=False)
    except errors as error:
        raise InputError(
            f"{request.source_name} seems to be {kind} file, but cannot be read: {error}. Save it again"
        ) from None
    try:
        labelled = read(io.BytesIO(content), convert_categoricals=True).select_dtypes("category")
    except ValueError:  # two codes share a label
        labelled = {}
    for name, labels in labelled.items():
        if request.is_wide:
            is_rating = not has_name(request.expected_columns, name)
        else:
            is_rating = has_name([request.settings.rating_col], name)
        keeps_codes = is_rating or request.is_id(name) or frame[name].dropna().isin([0, 1]).all()
        if not keeps_codes and all(isinstance(label, str) for label in labels.cat.categories):
            frame[name] = labels
        elif is_rating and request.settings.scale == "auto":
            frame[name] = _label_non_answers(frame[name], labels.astype(str), request)
    return convert_pandas(frame, request)


def _label_non_answers(codes: Any, labels: Any, request: ReadRequest) -> Any:
    """Write a code such as "Don't know" with its label, so that preprocessing asks about it."""
    text = codes.map("{:.15g}".format, na_action="ignore")
    is_unsettled = labels.str.contains(NON_ANSWER, na=False) & ~text.isin(request.settings.missing_value)
    return text.mask(is_unsettled, text + " - " + labels) if is_unsettled.any() else codes
