"""What the pooling units should give."""
