"""What each effort and fluency level means."""

from dataclasses import dataclass
from typing import Any

_FIRST_CHECKS = 2
_LIGHTER = 0.003  # how much the penalty falls for the polish
_LIGHT = 0.01  # a penalty up to this seldom changes which prompt is best


@dataclass(frozen=True)
class Plan:
    """Fields with no comment are documented on `Evoke`, where each can be overridden."""

    seed_blocks: int
    windows: int
    climbers: int
    survivors: int
    steps: int
    patience: int
    glances: int
    checks: int
    prior: float
    model_share: float
    penalty: float
    polish: float = 0.0
    singles: int = 24  # tokens tried alone as starts, from each direction
    sloped: int = 2  # the best starts from seed text, whose gradients give one of those directions

    @property
    def climbing(self) -> int:
        """The steps before the polish."""
        return round(self.steps * (1 - self.polish))

    @property
    def is_heavily_penalised(self) -> bool:
        return self.penalty > _LIGHT

    @property
    def needs_predictions(self) -> bool:
        """A prior alone compares a few tokens' logits, which takes no softmax over the vocabulary."""
        return bool(self.model_share or self.penalty)

    def checks_at(self, steps: int) -> int:
        """As a climber's gains shrink, estimates tell less about them. So it checks more edits with each step."""
        return min(self.checks, _FIRST_CHECKS + steps)

    def penalty_at(self, step: int) -> float:
        return self.penalty if step < self.climbing else max(0.0, self.penalty - _LIGHTER)

    def width(self, done: float) -> int:
        """Climbers at work once this share of the climbing is done.

        It falls geometrically from `climbers` to `survivors` over the first half.
        """
        narrowed = min(1.0, 2 * done)
        surviving_share = min(self.survivors, self.climbers) / self.climbers
        return round(self.climbers * surviving_share**narrowed)


EFFORTS: dict[str, dict[str, Any]] = {
    "instant": {
        "seed_blocks": 1,
        "windows": 3,
        "singles": 12,
        "sloped": 0,
        "climbers": 1,
        "survivors": 1,
        "steps": 4,
        "patience": 4,
        "glances": 18,
        "checks": 2,
    },
    "quick": {
        "seed_blocks": 1,
        "windows": 6,
        "singles": 16,
        "sloped": 0,
        "climbers": 2,
        "survivors": 1,
        "steps": 10,
        "patience": 10,
        "glances": 24,
        "checks": 6,
    },
    "normal": {
        "seed_blocks": 2,
        "windows": 12,
        "climbers": 3,
        "survivors": 1,
        "steps": 32,
        "polish": 0.25,
        "patience": 16,
        "glances": 32,
        "checks": 9,
    },
    "thorough": {
        "seed_blocks": 6,
        "windows": 64,
        "climbers": 16,
        "survivors": 3,
        "steps": 80,
        "polish": 0.25,
        "patience": 16,
        "glances": 44,
        "checks": 12,
    },
}
FLUENCIES: dict[str, dict[str, Any]] = {
    "off": {"prior": 0.0, "model_share": 0.0, "penalty": 0.0},
    "normal": {"prior": 0.2, "model_share": 0.0, "penalty": 0.0},
    "high": {"prior": 0.55, "model_share": 0.2, "penalty": 0.028},
}
_STRETCHED = ("windows", "climbers", "steps", "glances")


def preset(effort: str, fluency: str) -> dict[str, Any]:
    """Fewer edits pass a strong penalty, so high fluency searches half as wide and long again."""
    sizes = dict(EFFORTS[effort])
    if fluency == "high":
        for name in _STRETCHED:
            sizes[name] = round(sizes[name] * 1.5)
    return sizes | FLUENCIES[fluency]
