"""What both the server and the client run. Only `tensors` imports torch, and nothing imports numba."""
