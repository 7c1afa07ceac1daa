"""The host and its memory, which every design shares."""
