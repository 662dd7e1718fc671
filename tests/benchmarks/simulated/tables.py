"""What the simulated benchmarks print."""

from statistics import fmean, stdev


def where(runs, **wanted):
    return [run for run in runs if all(run[key] == value for key, value in wanted.items())]


def points(runs, key="gain"):
    values = [100 * run.get(key, 0) for run in runs]
    return f"{fmean(values):+.1f} ± {1.96 * stdev(values) / len(values) ** 0.5:.1f}"


def mean(runs, key):
    return fmean(run[key] for run in runs)


def table(title, header, rows):
    print(f"\n{title} (simulated)\n")
    for cells in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(map(str, cells))} |", flush=True)
