"""Pickles name nothing private, and the release's pickles need nothing private."""

import io
import pickle
import pickletools
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import joblib
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.gaussian_process.kernels import ExpSineSquared

import perturb
from perturb import _released, _stored, edits

PICKLES = sorted((Path(__file__).parent / "samples").glob("*-objects.joblib"))
# What `+`, `*` and a function as a kernel give to users.
UNLISTED = {"Sum", "Product", "NoiseSum", "FunctionKernel"}
PUBLIC = {*perturb.__all__, *edits.__all__, *UNLISTED}


def names_in(saved):
    """Each class or function of perturb that a pickle of `saved` names."""
    opcodes = pickletools.genops(pickle.dumps(saved, protocol=2))  # which spells each one out
    named = [text.split() for opcode, text, _ in opcodes if opcode.name == "GLOBAL"]
    return {name for module, name in named if module.partition(".")[0] == "perturb"}


class Remembering(edits.ExpectedGram):
    def edit_train(self, K, train):
        self.train_ = train
        return super().edit_train(K, train)


class OwnState(edits.Conformal):
    def __getstate__(self):
        return vars(self).copy()


def squared_dot(X, Y):
    return (X @ Y.T) ** 2


def test_fresh_pickles_name_no_private_class(record):
    for saved in record.objects():
        expected = record.behaviour(saved)  # first, in case it leaves something cached
        assert {type(saved).__name__} <= names_in(saved) <= PUBLIC, saved
        assert_array_equal(record.behaviour(pickle.loads(pickle.dumps(saved))), expected)


@pytest.mark.parametrize("file", PICKLES, ids=lambda file: file.name)
def test_the_releases_pickles_keep_no_private_object_once_loaded(file):
    for saved in joblib.load(file):
        assert names_in(joblib.load(io.BytesIO(saved["file"]))) <= PUBLIC, saved["name"]


@pytest.mark.parametrize("kernel", [squared_dot, ExpSineSquared(periodicity=50.0)])
def test_users_own_edits_and_kernels_pickle(kernel, record):
    model = perturb.EditedSVC(kernel=kernel, edit=[Remembering(), OwnState()])
    model.fit(record.X, record.y, noise_std=record.ERROR_BARS)
    loaded = pickle.loads(pickle.dumps(model))
    assert names_in(model) <= PUBLIC
    assert_array_equal(loaded.decision_function(record.NEW), model.decision_function(record.NEW))
    np.testing.assert_allclose(loaded.edit_.steps_[0].train_.noise.std, record.ERROR_BARS)


@pytest.mark.parametrize(
    "kind",
    [perturb.EditedSVC, perturb.NoiseAwareSVC, perturb.Denoiser, perturb.PosteriorSVC, edits.Clip],
)
def test_a_state_from_a_later_release_is_refused(kind, monkeypatch):
    with monkeypatch.context() as later:
        later.setattr(_stored, "VERSION", _stored.VERSION + 1)
        saved = pickle.dumps(kind())
    with pytest.raises(ValueError, match=f"{kind.__name__} was saved by a later.*upgrade perturb"):
        pickle.loads(saved)


def test_no_name_of_the_release_now_means_something_that_cannot_hold_its_attributes():
    for module, names in _released._CLASSES.items():
        for name in names.split():
            cls = getattr(import_module(f"perturb.{module}"), name)
            assert vars(object.__new__(cls)) == {}, name
            assert not name.endswith("Expectations") or hasattr(cls, "value"), name


def test_a_name_that_no_release_had_is_still_an_error():
    with pytest.raises(ImportError):
        from perturb.noise import NoSuchClass  # noqa: F401
    with pytest.raises(ModuleNotFoundError):
        import perturb.edits.no_such_module  # noqa: F401


WITHOUT_PRIVATE_CLASSES = """
import importlib, io, sys, joblib, numpy as np
from perturb._released import _CLASSES
sys.path.insert(0, sys.argv[1])
import record

modules = {importlib.import_module(f"perturb.{at}"): names for at, names in _CLASSES.items()}
public = sys.argv[2].split()
removed = [
    (module, name, vars(module).pop(name))
    for module, names in modules.items()
    for name in names.split()
    if name in vars(module) and name not in public
]
samples = [saved for file in sys.argv[3:] for saved in joblib.load(file)]
loaded = [joblib.load(io.BytesIO(saved["file"])) for saved in samples]
for module, name, value in removed:
    setattr(module, name, value)
for saved, found in zip(samples, loaded):
    np.testing.assert_allclose(record.behaviour(found), record.expected(saved), atol=1e-6)
"""


@pytest.mark.slow
def test_the_releases_pickles_load_with_every_private_class_renamed():
    arguments = [Path(__file__).parent, " ".join(PUBLIC), *PICKLES]
    subprocess.run([sys.executable, "-c", WITHOUT_PRIVATE_CLASSES, *arguments], check=True)
