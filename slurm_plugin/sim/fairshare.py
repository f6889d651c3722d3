"""Slurm's fair-share priority: accounts ranked by decayed use for their weight, as Fair Tree does."""

from collections import Counter
from collections.abc import Mapping

WEIGHT = 10_000  # PriorityWeightFairshare


class FairShare:
    def __init__(self, weights: Mapping[str, float], half_life_s: float) -> None:
        self._weights, self._half_life_s = weights, half_life_s
        self._usage_gpu_s = dict.fromkeys(weights, 0.0)
        self._at_s = 0.0
        self._held_gpus: Counter[str] = Counter()

    def hold(self, account: str, gpus: int, now_s: float) -> None:
        """The account holds this many more GPUs from now on."""
        self._advance(now_s)
        self._held_gpus[account] += gpus

    def priorities(self, now_s: float) -> dict[str, int]:
        self._advance(now_s)
        levels = {account: gpu_s / self._weights[account] for account, gpu_s in self._usage_gpu_s.items()}
        ranks = {level: rank for rank, level in enumerate(sorted(levels.values(), reverse=True), 1)}
        return {account: WEIGHT * ranks[level] // len(levels) for account, level in levels.items()}

    def _advance(self, now_s: float) -> None:
        if elapsed_s := now_s - self._at_s:
            kept = 0.5 ** (elapsed_s / self._half_life_s)
            for account, gpu_s in self._usage_gpu_s.items():
                self._usage_gpu_s[account] = gpu_s * kept + self._held_gpus[account] * elapsed_s
            self._at_s = now_s
