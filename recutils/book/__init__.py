"""What the chapters share: parameter defaults, display helpers and checks of their claims."""

import lazy_loader

# Names load on first use, so the sweeps and benchmarks do not need IPython.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
