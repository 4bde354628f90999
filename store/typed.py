"""The base of what is stored as JSON."""

from typing import Any, Self

from pydantic import BaseModel, ConfigDict


class Typed(BaseModel):
    """Frozen, and checked when read. Only the fields that were set are written."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    def plain(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude_unset=True)

    def updated(self, **fields: Any) -> Self:
        return type(self)(**{name: getattr(self, name) for name in self.model_fields_set} | fields)
