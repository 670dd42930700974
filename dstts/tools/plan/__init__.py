"""`dstts plan`: what a run will need on given hardware, worked out on any machine."""

from dstts.tools.plan.hardware import Hardware
from dstts.tools.plan.planner import make_plan, make_recommendation

__all__ = ["Hardware", "make_plan", "make_recommendation"]
