"""A waiting job's priority, term by term, for `fairpack why`."""

from collections.abc import Iterator

from slurm_plugin.model.durations import format_duration
from slurm_plugin.model.reasons import FairShare, Offer, Priority, Ranking
from slurm_plugin.report.tables import Sheet

_TERMS = ("Size", "Age", "GPU type", "Account", "User")
_WINS_BY = {
    "priority": "its priority is higher",
    "site order": "the site's own order puts it first",
    "user's fair share": "Slurm's fair share puts another user of this job's account first",
    "fit": "this job could not take its place, for its size or one of the reasons above",
}


def priority_sheet(job_id: str, ranking: Ranking) -> Sheet:
    priority, rival, _ = ranking
    columns = {f"Job {job_id}": priority.terms} | ({f"Job {rival.job_id}": rival.terms} if rival else {})
    rows = [
        [name, *(_signed(terms[place]) for terms in columns.values()), basis]
        for place, (name, basis) in enumerate(zip(_TERMS, _bases(priority), strict=True))
    ]
    rows.append(["Total", *(_signed(sum(terms)) for terms in columns.values()), ""])
    return Sheet([f"Priority on {priority.offer.gpu_type}", *columns, "From"], rows, list(columns))


def conclusions(ranking: Ranking) -> Iterator[str]:
    if rival := ranking.rival:
        yield f"Job {rival.job_id} goes ahead of it, because {_WINS_BY[rival.wins_by]}."
    if ranking.advice:
        yield "What you could change:"
        yield from (f"- {sentence}" for sentence in ranking.advice)


def _bases(priority: Priority) -> Iterator[str]:
    gpus, run_h, offer, best = priority.gpus, priority.run_s / 3600, priority.offer, priority.best_offer
    yield f"{gpus} GPU{'s' if gpus > 1 else ''}, counted as {run_h:.2f} h whatever its time limit"
    yield f"waited {format_duration(max(priority.waited_s, 0))}"
    yield _offer(offer) + ("" if best == offer else f"; best is {best.gpu_type}: {_offer(best)}")
    yield from map(_fair_share, (priority.account, priority.user))


def _offer(offer: Offer) -> str:
    return f"speed {offer.speed:.2f}, price {offer.price:.2f}"


def _fair_share(fair_share: FairShare) -> str:
    share, received, deficit_gpu_s = fair_share
    return f"share {share:.2f}, receives {max(received, 0):.2f}, deficit {deficit_gpu_s / 3600:.1f} GPU-hours"


def _signed(term: float) -> str:
    return f"{term:+z.2f}"
