"""Folders of TU text files."""
