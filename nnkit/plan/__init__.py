"""From a graph to generated kernels, packed weights, one arena and a launch list."""

from nnkit.plan.data import CPU_TILING, GPU_TILING, Choice, Launch, Place, Plan, PlanStage, Tiling
from nnkit.plan.planner import make_plan

__all__ = [
    "CPU_TILING",
    "GPU_TILING",
    "Choice",
    "Launch",
    "Place",
    "Plan",
    "PlanStage",
    "Tiling",
    "make_plan",
]
