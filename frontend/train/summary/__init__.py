"""`mindspore.train.summary`: numbers from a run, in a file of JSON lines."""

from .record import SummaryRecord

__all__ = ["SummaryRecord"]
