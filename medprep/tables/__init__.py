"""The one reader of users' tables: CSV as any program saves it, spreadsheets and Parquet."""

from medprep.tables.read import read_table
from medprep.tables.table import Table, column_key

__all__ = ["Table", "column_key", "read_table"]
