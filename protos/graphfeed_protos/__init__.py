"""The wire: the .proto with its stubs, frames, value encodings and errors."""

PROTOCOL_VERSION = 1
