"""What Gaussian measurement noise does to Gram matrices and SVMs.

Names load on first use, so importing the package, or asking the command for help, is instant.
"""

import lazy_loader

from perturb import _released

__version__ = "0.2.0"

_released.install()

__getattr__, __dir__, _names = lazy_loader.attach_stub(__name__, __file__)
__all__ = [name for name in _names if name != "edits"]
