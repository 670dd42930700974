"""Implement `dstts plan`, which estimates the memory, time and disk space of a run on hardware that you describe."""

from dstts.tools.plan.hardware import Hardware
from dstts.tools.plan.planner import make_plan, make_recommendation

__all__ = ["Hardware", "make_plan", "make_recommendation"]
