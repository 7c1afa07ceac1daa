"""The Bus to a block on an FPGA board, over a serial line."""
