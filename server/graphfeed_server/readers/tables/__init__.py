"""Rows of tables: Parquet, Arrow, CSV and Hugging Face's folders."""

from ..format import Format
from ..text import PACKINGS
from .arrow_files import ARROW_MAGIC, PARQUET_MAGIC, read_arrow, read_parquet
from .csv_file import SUFFIXES, read_csv
from .hugging_face import is_parquet_folder, is_saved_folder, read_parquet_folder, read_saved_folder

FORMATS = (
    Format(".parquet", read_parquet, (".parquet", ".pq"), lambda head: head.startswith(PARQUET_MAGIC)),
    Format(
        ".arrow, .feather",
        read_arrow,
        (".arrow", ".arrows", ".feather", ".ipc"),
        lambda head: head.startswith(ARROW_MAGIC),
    ),
    Format(".csv, .tsv", read_csv, SUFFIXES, packings=PACKINGS),
    Format("save_to_disk folders", read_saved_folder, is_folder=is_saved_folder),
    Format("folders of Parquet splits", read_parquet_folder, is_folder=is_parquet_folder),
)
