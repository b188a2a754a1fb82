"""The layers that several models share, and the training loop. No ids and no DataFrames."""
