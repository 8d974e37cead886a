"""Networks and optimisers whose parameters lie in flat arrays, as the compiled kernels need them."""
