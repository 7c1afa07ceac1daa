"""Each block has `open.py`, its C++ world in `native/`, and its model in `model/`."""
