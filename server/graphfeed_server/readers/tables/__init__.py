"""Rows of tables: Parquet, Arrow, CSV and Hugging Face's folders."""

from ..format import Format

FORMATS: tuple[Format, ...] = ()
