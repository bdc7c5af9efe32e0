from . import edits, passes, patterns, samples
from .backends.base import Backend
from .backends.runner import Runner
from .builder import Builder
from .comparing import compare, diff
from .deployment.deploying import deploy
from .deployment.result import Deployment
from .errors import DeviceError, FileError, GraphError, InputError, NNKitError, UnsupportedError
from .evaluating import Evaluation, evaluate
from .exploring import explore, explore_quantization
from .formats.custom import converter
from .ir import Graph, Node, TensorType, Value
from .lowering import Target
from .model import Model, load
from .ops.base import Op, op
from .passes.base import Pass
from .pipeline import run_pipeline
from .quantizing import quantize, sensitivity
from .report import Report
from .rewrite import NoMatch, Patch, rule
from .settings import limits

__all__ = [
    "Backend",
    "Builder",
    "Deployment",
    "DeviceError",
    "Evaluation",
    "FileError",
    "Graph",
    "GraphError",
    "InputError",
    "Model",
    "NNKitError",
    "NoMatch",
    "Node",
    "Op",
    "Pass",
    "Patch",
    "Report",
    "Runner",
    "Target",
    "TensorType",
    "UnsupportedError",
    "Value",
    "compare",
    "converter",
    "deploy",
    "diff",
    "edits",
    "evaluate",
    "explore",
    "explore_quantization",
    "limits",
    "load",
    "op",
    "passes",
    "patterns",
    "quantize",
    "rule",
    "run_pipeline",
    "samples",
    "sensitivity",
]
