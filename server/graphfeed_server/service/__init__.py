"""Answers clients. `core.py` holds what both transports share."""
