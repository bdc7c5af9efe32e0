"""Models and reports in a notebook, and as pages that need nothing but a browser."""

from nnkit.widgets.graph.colours import Colouring
from nnkit.widgets.graph.widget import GraphWidget, model_page
from nnkit.widgets.report.page import report_page
from nnkit.widgets.report.widget import ReportWidget

__all__ = [
    "Colouring",
    "GraphWidget",
    "ReportWidget",
    "model_page",
    "report_page",
]
