"""Databases on disk. docs/saved.md describes the format."""

from smalti.saved.database import SavedDatabase
from smalti.saved.folder import is_database

__all__ = ["SavedDatabase", "is_database"]
