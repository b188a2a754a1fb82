"""The estimators. A model listed in ``__init__.pyi`` can be saved, and is tested by contract."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
