"""Capsule networks that follow their equations.

The public interface is the names in `__init__.pyi`, and those in the `__all__` of `ops`, `layers` and `routing`. They
load on first use, so that the command line starts without torch.
"""

import lazy_loader

__version__ = "0.3.0"
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
