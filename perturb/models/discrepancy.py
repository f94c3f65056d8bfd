"""The two ways in which a kernel model's description can fail a user's estimator."""

from enum import StrEnum


class UnsupportedModel(TypeError, ValueError):
    """The model's error cannot be predicted from a kernel's moments."""

    def __str__(self) -> str:
        return f"model: {self.args[0]}. Use measure_error, which refits any model"


class Discrepancy(StrEnum):
    """Why a model that has a description does not follow it on these rows, with this noise."""

    STOPS_SHORT = (
        "The estimator's own fit stopped short of the optimum, which is what the theory describes: "
        "scale the features, as StandardScaler does, or lower C or tol, or raise max_iter."
    )
    NONLINEAR_STEP = (
        "A step before the estimator is linear on the clean training rows but not on the noisy or "
        "scored ones, as when it clips them."
    )
    TIED_SCORES = (
        "Some rows have a score of exactly 0, so the estimator's rule for ties gives their class."
    )
    UNSTABLE_COMPONENTS = (
        "Noise changes which principal components are kept from one fit to the next, and the "
        "theory holds them fixed: cut where the explained variance has a gap."
    )
    UNSTABLE_AXES = (
        "Noise turns or flips the principal axes from one fit to the next, and what follows them "
        "depends on their directions, which the theory holds fixed."
    )
