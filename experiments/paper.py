"""Rerun Lee and Zhang's experiment into out/paper, and keep the files that the docs show."""

import shutil
from pathlib import Path

from perturb.cli import main

OUT = Path(__file__).parents[1] / "out" / "paper"
KEPT = Path(__file__).parent / "results" / "paper"

if __name__ == "__main__":
    if code := main(["paper", "--out", str(OUT)]):
        raise SystemExit(code)
    shutil.copy(OUT / "claims.csv", KEPT)
    for name in ("linear_error", "gaussian_error", "retuned", "worst_case"):
        shutil.copy(OUT / f"{name}.png", KEPT)
