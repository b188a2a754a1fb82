from .bayesian_mf.estimator import BayesianMF as BayesianMF
from .biases import Biases as Biases
from .deepconn import DeepCoNN as DeepCoNN
from .deepfm import DeepFM as DeepFM
from .deepfm import WideDeep as WideDeep
from .deepfrr import DeepFRR as DeepFRR
from .dmf import DMF as DMF
from .genre_dnn.estimator import GenreDNN as GenreDNN
from .global_mean import GlobalMean as GlobalMean
from .item_knn import ItemKNN as ItemKNN
from .mf import MF as MF
from .mf import PMF as PMF
from .review_rnn import ReviewRNN as ReviewRNN

__all__: list[str]
