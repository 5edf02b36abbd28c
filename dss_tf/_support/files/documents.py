"""JSON files that carry a format version."""

import json
from pathlib import Path
from typing import Any

from dss_tf._support.files.atomic import write_text
from dss_tf.errors import InputError


def read_json(path: Path) -> dict[str, Any]:
    try:
        document = json.loads(path.read_bytes())
    except FileNotFoundError as error:
        raise InputError(f"{path} is missing.") from error
    except ValueError as error:
        raise InputError(f"{path} is not valid JSON: {error}") from error
    except RecursionError as error:
        raise InputError(f"{path} is nested too deeply to be read as JSON.") from error
    if not isinstance(document, dict):
        raise InputError(f"{path} must hold a JSON object.")
    return document


def write_json(path: Path, document: dict[str, Any]) -> None:
    write_text(path, json.dumps(document, indent=2) + "\n")


def check_version(path: Path, document: dict[str, Any], newest: int) -> None:
    version = document.get("format_version")
    if not isinstance(version, int) or version < 1:
        raise InputError(f"{path} has no valid format_version.")
    if version > newest:
        raise InputError(
            f"{path} has format version {version}, and this release reads up to {newest}. "
            "Upgrade dss_tf."
        )
