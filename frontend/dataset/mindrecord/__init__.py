"""`mindspore.mindrecord`: files of rows, with an SQLite index beside each."""

from .reader import FileReader
from .writer import FileWriter

__all__ = ["FileReader", "FileWriter"]
