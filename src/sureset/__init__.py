"""Conformal prediction sets, the error of their one-label answers, and certified decisions."""

import lazy_loader

__version__ = "0.3.0"

# The stub beside this file lists the public names. Each loads on first use, so that
# `sureset --help` imports no numeric library.
__getattr__, __dir__, _names = lazy_loader.attach_stub(__name__, __file__)
__all__ = [name for name in _names if name not in ("dask", "mlflow", "plot")]
