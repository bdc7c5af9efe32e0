from . import edits, passes, samples
from .backends.base import Backend
from .backends.runner import Runner
from .builder import Builder
from .comparing import compare, diff
from .errors import NNKitError
from .exploring import explore
from .formats.custom import converter
from .model import Model, load
from .pipeline import run_pipeline
from .report import Report
from .rewrite import NoMatch, rule
from .settings import limits

__all__ = [
    "Backend",
    "Builder",
    "Model",
    "NNKitError",
    "NoMatch",
    "Report",
    "Runner",
    "compare",
    "converter",
    "diff",
    "edits",
    "explore",
    "limits",
    "load",
    "passes",
    "rule",
    "run_pipeline",
    "samples",
]
