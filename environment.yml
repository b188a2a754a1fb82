# For conda users: `conda env create -f environment.yml`, from this directory.
name: recutils
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.14
  - pytorch-cpu  # for CUDA, use pytorch-gpu
  - cachetools
  - gensim>=4.4
  - joblib
  - lazy-loader
  - matplotlib-base
  - numba
  - pandas
  - pooch
  - pyarrow
  - safetensors
  - scikit-learn
  - seaborn
  - tqdm
  - jupyter-book<2
  - nbval
  - papermill
  - pytest
  - pip
  - pip:
      - -e .[book,test]
