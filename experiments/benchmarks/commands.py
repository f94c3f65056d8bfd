"""Whole commands, with their defaults, against those of another git revision in the same run."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from harness import QUICK, record, skipped

CHECKOUT = Path(__file__).resolve().parents[2]
KEPLER_OPTIONS = (
    "--label koi_disposition --errors {}_err1 --errors {}_err2 --max-rows 300 --features "
    "koi_period,koi_duration,koi_depth,koi_prad,koi_insol,koi_srad,koi_impact,koi_steff,koi_slogg"
)
# Compiles the solver and fills matplotlib's cache of fonts, which a user waits for only once.
WARM_UP = """
import matplotlib.pyplot, perturb, sklearn.svm
data = perturb.load_dataset("wisconsin")
perturb.measure_error(sklearn.svm.SVC(), data.X, data.y, train_noise=1.0, rng=0)
"""


def run(source, *arguments):
    """Python on the package in `source`: seconds by the clock, CPU seconds, and peak megabytes."""
    environment = os.environ | {
        "PYTHONPATH": str(source),
        "OMP_NUM_THREADS": "1",
        "OPENBLAS_NUM_THREADS": "1",
    }
    with tempfile.TemporaryFile("w+") as log:
        start = time.perf_counter()
        process = subprocess.Popen(
            [sys.executable, *arguments], cwd=source, env=environment, stdout=log, stderr=log
        )
        _, status, usage = os.wait4(process.pid, 0)
        elapsed = time.perf_counter() - start
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            log.seek(0)
            raise SystemExit(f"{arguments} failed in {source}:\n{log.read()}")
    return elapsed, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6


def unpack(revision, folder):
    archive = subprocess.check_output(["git", "archive", revision, "perturb"], cwd=CHECKOUT)
    folder.mkdir()
    subprocess.run(["tar", "-x"], input=archive, cwd=folder, check=True)
    return folder


def write_objects(path, rows, seed):
    """Three classes in six features, with an error bar for each value."""
    rng = np.random.default_rng(seed)
    y, std = rng.integers(3, size=rows), 0.5 * rng.lognormal(sigma=0.5, size=(rows, 6))
    truth = 1.5 * np.eye(3, 6)[y] + rng.normal(size=std.shape)
    names = [*"abcdef", *(f"{name}_err" for name in "abcdef"), "label"]
    table = np.c_[rng.normal(truth, std), std, y]
    np.savetxt(path, table, fmt="%.5g", delimiter=",", header=",".join(names), comments="")
    return path


def commands(folder, koi):
    if koi:
        yield "`study`, 300 Kepler objects", ["study", koi.resolve(), *KEPLER_OPTIONS.split()]
    yield "`study`, Wisconsin", ["study"]
    yield "`edits`, Wisconsin", ["edits"]
    known = write_objects(folder / "known.csv", 500, seed=0)
    new = write_objects(folder / "new.csv", 1000, seed=1)
    yield (
        "`classify`, 500 known and 1,000 new objects",
        ["classify", known, new, "--label", "label", "--errors", "{}_err"],
    )


def main(revision, koi, folder):
    sources = unpack(revision, folder / "baseline"), CHECKOUT
    for source in sources:
        run(source, "-m", "compileall", "perturb")
        run(source, "-c", WARM_UP)
    rows = []
    for name, arguments in commands(folder, koi):
        command = ["-m", "perturb", *arguments, *(["--max-rows", "40"] if QUICK else [])]
        # A new folder for each, since a command resumes from what it finds there.
        (old_clock, old_cpu, old_peak), (clock, cpu, peak) = (
            run(source, *command, "--out", tempfile.mkdtemp(dir=folder)) for source in sources
        )
        rows.append(
            {
                "Command": name,
                "Seconds": clock,
                f"At {revision}": old_clock,
                "Times as fast": old_clock / clock,
                "In CPU time": old_cpu / cpu,
                "Peak memory, MB": peak,
                f"At {revision}, MB": old_peak,
            }
        )
        print(f"{name}: {clock:.0f} s against {old_clock:.0f} s", flush=True)
    record("commands", rows)
    if not koi:
        skipped("the Kepler study", "give --koi (to make, KOI=) the table in docs/benchmarks.md")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("baseline", help="the git revision to compare with")
    parser.add_argument("--koi", type=Path, metavar="CSV", help="Kepler's cumulative table")
    parser.add_argument("--quick", action="store_true", help="only show that the script runs")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        main(args.baseline, args.koi, Path(scratch))
