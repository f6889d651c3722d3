"""How well a hidden GPU type's speed is filled in, beside the catalogue alone.

usage: python -m tests.benchmarks.bench_filling SHARED
"""

import csv
import math
import sys
from collections import defaultdict
from pathlib import Path
from statistics import fmean, geometric_mean, median

from slurm_plugin.model.profile import Evidence, Key, Sample
from slurm_plugin.profiles.catalogue import describe
from slurm_plugin.profiles.estimator import Estimator
from slurm_plugin.profiles.library import Library

TABLES = {
    "Gavel": ("solo_throughput.csv", "gavel", "steps_per_s"),
    "milabench": ("modern_gpu_throughput.csv", "milabench_scaling", "throughput"),
}
# Which of the other settings the site has profiles for.
NEIGHBOURS = {
    "all others": lambda setting, other: other != setting,
    "other models only": lambda setting, other: family(other) != family(setting),
}


def family(setting):
    """`bert-fp16` and `bert-tf32` are one model, and so are ResNet-18 and ResNet-50."""
    return setting[0].split("-")[0]


def one_gpu_rates(path, source, column):
    """By model and batch size, for those that were measured on three types or more."""
    rates = defaultdict(dict)
    with path.open() as file:
        for row in csv.DictReader(file):
            if row["source"] == source and row["gpus"] == "1" and float(row[column]):
                rates[row["model"], row["batch_size"]][row["gpu_type"]] = float(row[column])
    return {setting: by_type for setting, by_type in rates.items() if len(by_type) >= 3}


def evidence(user, setting, rates):
    samples = tuple(Sample(gpu_type, rate, job="probe", seconds=600) for gpu_type, rate in rates.items())
    return Evidence(Key("", user, "-".join(setting)), samples)


def error(speeds, seen, hidden_type, true_rate):
    """As a logarithm. Both ways of guessing are anchored alike, on all the types that were seen."""
    scale = geometric_mean(rate / speeds[gpu_type] for gpu_type, rate in seen.items())
    return abs(math.log(speeds[hidden_type] * scale / true_rate))


def errors(rates, is_neighbour):
    gpu_types = {gpu_type: describe(gpu_type) for by_type in rates.values() for gpu_type in by_type}
    catalogue = {gpu_type: facts.speed for gpu_type, facts in gpu_types.items()}
    library = Library()
    estimator = Estimator(library, gpu_types, {})
    for setting, by_type in rates.items():
        for other in rates:
            known = evidence("", other, rates[other])
            library.add(known) if is_neighbour(setting, other) else library.remove(known.key)
        for hidden_type, true_rate in by_type.items():
            seen = {gpu_type: rate for gpu_type, rate in by_type.items() if gpu_type != hidden_type}
            own = evidence("user", setting, seen)
            library.add(own)
            beliefs = estimator.estimate(own.key).speeds
            library.remove(own.key)
            filled = {gpu_type: belief.value for gpu_type, belief in beliefs.items()}
            yield tuple(error(speeds, seen, hidden_type, true_rate) for speeds in (catalogue, filled))


def main(shared):
    missed = []
    for table, (file, source, column) in TABLES.items():
        rates = one_gpu_rates(shared / "data" / "clusters-and-jobs" / file, source, column)
        for neighbours, is_neighbour in NEIGHBOURS.items():
            alone, filled = zip(*errors(rates, is_neighbour), strict=True)
            print(f"{table}, {len(alone)} hidden speeds, with profiles of {neighbours}:")
            for name, found in {"catalogue alone": alone, "filled in": filled}.items():
                mean, middle = math.expm1(fmean(found)), math.expm1(median(found))
                print(f"  {name}: mean error {mean:.1%}, median {middle:.1%}")
            if fmean(filled) >= fmean(alone):
                missed.append(f"{table} with {neighbours}")
    return f"Missed: {', '.join(missed)}" if missed else 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
