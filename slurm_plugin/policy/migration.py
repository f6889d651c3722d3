"""Tesserae's migration matching (Bian et al., 2025): give a new plan the nodes that restart the fewest jobs.

The plan says only how many GPUs each incoming job needs on each of its nodes. Which real node plays which
part is an assignment problem. Slurm picks the GPUs within a node, so there the matching is a count.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from slurm_plugin.policy.demand import Candidate
from slurm_plugin.policy.options import Option
from slurm_plugin.policy.program import Floats
from slurm_plugin.policy.room import Room

IMPOSSIBLE = 1e9


class Claim(NamedTuple):
    candidate: Candidate
    option: Option


class Part(NamedTuple):
    """What one claim needs of one node."""

    claim: Claim
    gpus: int


def match(room: Room, claims: Sequence[Claim], evictable: Iterable[Candidate]) -> dict[str, list[Candidate]]:
    """The jobs to restart for each claim that can be met. `evictable` comes in the order to spare last."""
    tenants: dict[str, list[Candidate]] = defaultdict(list)
    for candidate in evictable:
        for holding in candidate.job.holdings:
            tenants[holding.node].append(candidate)
    parts = [part for claim in claims for part in _parts(room, claim)]
    nodes = sorted({name for claim in claims for name in claim.option.nodes})
    scratch = room.copy()
    victims = [[_clear(scratch, part, name, tenants[name]) for name in nodes] for part in parts]
    costs = np.array([[_cost(jobs, name) for jobs, name in zip(row, nodes, strict=True)] for row in victims])
    chosen = {row: victims[row][column] for row, column in assign(costs)}

    found: dict[str, list[Candidate]] = {}
    for claim in claims:
        cleared = [chosen.get(row) for row, part in enumerate(parts) if part.claim is claim]
        if None not in cleared:
            found[claim.candidate.job.id] = list(
                {c.job.id: c for jobs in cleared for c in jobs or ()}.values()
            )
    return found


def assign(costs: Floats) -> Iterable[tuple[int, int]]:
    from scipy.optimize import linear_sum_assignment  # slow to import, and most cycles move nothing

    return zip(*linear_sum_assignment(costs), strict=True)


def _parts(room: Room, claim: Claim) -> list[Part]:
    request, option = claim.candidate.job.request, claim.option
    whole = Room((room.nodes[name] for name in option.nodes), empty=True)
    return [Part(claim, part.gpus) for part in whole.find(request, option.gpu_type, option.nodes) or ()]


def _cost(victims: list[Candidate] | None, node: str) -> float:
    """Tesserae's 1 / (2 g) for each GPU that a job of g GPUs leaves: a large job counts no more than a small one."""
    if victims is None:
        return IMPOSSIBLE
    return math.fsum(
        _gpus_on(victim, node) / (2 * sum(h.gpus for h in victim.job.holdings)) for victim in victims
    )


def _gpus_on(candidate: Candidate, node: str) -> int:
    return sum(holding.gpus for holding in candidate.job.holdings if holding.node == node)


def _clear(room: Room, part: Part, node: str, tenants: Sequence[Candidate]) -> list[Candidate] | None:
    """Remove jobs until the part fits, then put back those that were not needed, as Kueue does."""
    request, option = part.claim.candidate.job.request, part.claim.option

    def fits() -> bool:
        return room.offer(request, option.gpu_type, node) >= part.gpus

    if node not in option.nodes or (
        len(request.required_nodes) >= request.nodes and node not in request.required_nodes
    ):
        return None
    removed = []
    for candidate in sorted(tenants, key=lambda candidate: -min(_gpus_on(candidate, node), part.gpus)):
        if fits():
            break
        room.give_back(candidate.job.holdings)
        removed.append(candidate)
    cleared, needed = fits(), []
    for candidate in reversed(removed):
        room.take(candidate.job.holdings)
        if cleared and not fits():
            room.give_back(candidate.job.holdings)
            needed.append(candidate)
    for candidate in needed:
        room.take(candidate.job.holdings)
    return needed if cleared else None
