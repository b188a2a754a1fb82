from . import data as data
from . import evaluation as evaluation
from . import models as models
from . import text as text
from .data import Dataset as Dataset
from .data import drop_duplicates as drop_duplicates
from .data import k_core as k_core
from .data import load_dataset as load_dataset
from .data import read_ratings as read_ratings
from .data import read_yelp as read_yelp
from .data import split as split
from .evaluation import compare as compare
from .models.loading import load_model as load_model

__version__: str
