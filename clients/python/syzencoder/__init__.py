"""A client of syzencoderd, which serves BERT models of syzkaller programs."""

from .client import Attribution, Classification, Client, InputWarning
from .transport import Error

__all__ = ["Attribution", "Classification", "Client", "Error", "InputWarning"]
