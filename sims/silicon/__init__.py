"""What a block costs in silicon, from a library of standard cells."""
