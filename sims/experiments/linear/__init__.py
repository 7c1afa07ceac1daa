"""`nearmem linear`: training a linear model on DPUs."""
