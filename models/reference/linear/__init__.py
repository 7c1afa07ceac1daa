"""What training a linear model should give."""
