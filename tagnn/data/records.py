"""JSON files with a format number and a checksum of their own."""

import json
import zlib
from typing import Any, TypeVar

from pydantic import BaseModel

from tagnn.data.location import Location
from tagnn.errors import DamageError, UserError

M = TypeVar("M", bound=BaseModel)


def write_record(file: Location, record: BaseModel) -> None:
    content: dict[str, Any] = json.loads(record.model_dump_json())
    content["checksum"] = _checksum(content)
    file.write(json.dumps(content, indent=1) + "\n")


def read_record(file: Location, schema: type[M]) -> M:
    """The default of the schema's ``format`` field is the newest that can be read. Format 1 has no checksum."""
    newest = schema.model_fields["format"].default
    try:
        content = {"format": 1} | json.loads(file.read())
        if content["format"] > newest:
            raise UserError(f"{file} has format {content['format']}, and this tagnn reads {newest}. Upgrade tagnn.")
        stored = content.pop("checksum", None)
        if stored == _checksum(content) or (stored is None and content["format"] == 1):
            return schema.model_validate(content)
    except (ValueError, TypeError, RecursionError):
        pass
    raise DamageError(f"{file} is damaged, or was not written by tagnn.")


def _checksum(content: dict[str, Any]) -> int:
    return zlib.crc32(json.dumps(content, sort_keys=True).encode())
