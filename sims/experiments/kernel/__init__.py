"""One launch of a user's DPU program."""
