"""Rating prediction from ratings, genres and review text."""

import warnings

import lazy_loader

# Importing pooch in a notebook asks for ipywidgets, which our plain progress bars never use.
warnings.filterwarnings("ignore", "IProgress not found")

__version__ = "0.1.0"

# __init__.pyi lists the names. Each is imported on first use, so torch loads only if needed.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
