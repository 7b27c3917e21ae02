"""Interventions: what a latent makes the model say."""

from evoker.effects.effect import THRESHOLD, Effect, Effects, at_threshold
from evoker.effects.scan import Scan, Scanner
from evoker.effects.steering import Steer, Steering, steer

__all__ = ["THRESHOLD", "Effect", "Effects", "Scan", "Scanner", "Steer", "Steering", "at_threshold", "steer"]
