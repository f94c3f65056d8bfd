"""How estimators and edits are pickled: their attributes, and the version of that layout.

Those attributes are arrays, built-in values and public objects, and never an instance of a private
class, so that private code can change freely. To rename one or change its meaning, raise `VERSION`
and upgrade older states in `__setstate__`.
"""

from typing import Any

from perturb._released import migrate

VERSION = 1
_VERSION_KEY = "_perturb_state_version"


class Stored:
    """Pickles a versioned state, and refuses one from a later version."""

    def __getstate__(self) -> dict[str, Any]:
        state: Any = super().__getstate__()
        return {**state, _VERSION_KEY: VERSION}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        version = state.pop(_VERSION_KEY, None)
        if version is None:
            state = migrate(type(self), state)
        elif version > VERSION:
            raise ValueError(
                f"this {type(self).__name__} was saved by a later release of perturb, with version "
                f"{version} of its state, and this release reads up to version {VERSION}: upgrade "
                "perturb to load it"
            )
        vars(self).update(state)
