"""Zip archives, such as `.keras` and `.npz` files."""

import zipfile
import zlib
from pathlib import Path

from dss_tf.errors import InputError

# Which error it is depends on the field that the damage hit.
DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError)


def require_intact(path: Path) -> None:
    """Test every checksum. A library that reads only parts of a member never reaches it."""
    with path.open("rb") as file:
        try:
            failed = zipfile.ZipFile(file).testzip()
        except DAMAGE as error:
            raise InputError(f"{path} is truncated or damaged: {error}") from error
    if failed is not None:
        raise InputError(f"{path} is damaged: the checksum of {failed} fails.")
