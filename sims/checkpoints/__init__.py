"""Going on from the checkpoints in a folder, whichever version of nearmem has saved them."""
