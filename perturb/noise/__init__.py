"""Noise models, rows with their noise, affine maps of them, and fixed sampling designs."""

from perturb.noise.affine import AffineMap
from perturb.noise.arguments import NoiseLike, as_noise, gaussian_rows, noise_of, noisy_rows
from perturb.noise.custom import CustomNoise
from perturb.noise.gaussian import BatchNoise, Bias, GaussianNoise
from perturb.noise.rows import NoisyRows

__all__ = [
    "AffineMap",
    "BatchNoise",
    "Bias",
    "CustomNoise",
    "GaussianNoise",
    "NoiseLike",
    "NoisyRows",
    "as_noise",
    "gaussian_rows",
    "noise_of",
    "noisy_rows",
]
