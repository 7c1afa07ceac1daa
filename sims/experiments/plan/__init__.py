"""What should I buy? The pool and embed experiments, on each machine that one could have."""
