"""Which evaluators are biased for or against a trait, once taste and item quality are allowed for."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from hcf_spark.version import __version__

if TYPE_CHECKING:
    from hcf_spark.audit import Audit, read_audit, read_cases
    from hcf_spark.errors import AuditError
    from hcf_spark.estimator import EvaluatorBias
    from hcf_spark.studies.check import check_audit

__all__ = ["Audit", "AuditError", "EvaluatorBias", "__version__", "check_audit", "read_audit", "read_cases"]

_MODULES = {
    "Audit": "audit",
    "read_audit": "audit",
    "read_cases": "audit",
    "AuditError": "errors",
    "EvaluatorBias": "estimator",
    "check_audit": "studies.check",
}


def __getattr__(name: str) -> Any:
    # Loaded on first use: every Spark worker imports this package, and needs none of these.
    if name not in _MODULES:
        raise AttributeError(f"module 'hcf_spark' has no attribute {name!r}")
    return getattr(import_module(f"hcf_spark.{_MODULES[name]}"), name)
