"""Rules that hold for every target, and the one pipeline that orders them."""

from netfold.passes.pipeline import STAGES, Stage, apply_rules, optimise

__all__ = ["STAGES", "Stage", "apply_rules", "optimise"]
