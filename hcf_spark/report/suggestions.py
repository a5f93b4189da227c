"""Suggestions for an evaluator id that a run does not contain."""

import re
import unicodedata
from difflib import SequenceMatcher

from hcf_spark.engine.table import ResultTable

_MAX_CANDIDATES = 2_000
_MAX_SUGGESTIONS = 5
_MAX_LENGTH = 100  # characters compared


def find_nearest_ids(effects: ResultTable, query: str) -> list[str]:
    """Return the ids most similar to `query`, ignoring letter case, accents, spaces and word order."""
    order_by = [
        "contains(lower(evaluator), query_text) DESC",
        f"levenshtein(substring(lower(evaluator), 1, {_MAX_LENGTH}), query_text)",
    ]
    searched = effects.with_constant("query_text", query.strip().lower()[:_MAX_LENGTH])
    candidates = searched.select(["evaluator"], order_by=order_by, limit=_MAX_CANDIDATES)[0].to_pylist()
    matcher = SequenceMatcher(b=(target := _normalize_id(query)))

    def compute_distance(candidate: str) -> tuple[bool, float, str]:
        matcher.set_seq1(normalized := _normalize_id(candidate))
        return not all(word in normalized for word in target.split()), -matcher.ratio(), candidate

    return sorted(set(candidates), key=compute_distance)[:_MAX_SUGGESTIONS]


def _normalize_id(text: str) -> str:
    letters = unicodedata.normalize("NFKD", text[:_MAX_LENGTH].casefold())
    return " ".join(sorted(re.findall(r"\w+", "".join(c for c in letters if not unicodedata.combining(c)))))
