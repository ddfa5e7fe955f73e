"""All that the server and the client share. Nothing here imports torch or numba."""

PROTOCOL_VERSION = 1
