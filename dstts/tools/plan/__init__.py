"""`dstts plan`: what a run will need on given hardware, worked out on any machine."""

from dstts.tools.plan.planner import Hardware, make_plan

__all__ = ["Hardware", "make_plan"]
