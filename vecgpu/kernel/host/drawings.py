"""pygame's surfaces and fonts that the constructor has made alike for many copies, held once.

Many envs make both even if they never render. A surface takes megabytes, and a font keeps its file
open, so a few thousand copies would exhaust the memory or the file descriptors.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping
from typing import Any

from vecgpu.factory.env_factory import Env
from vecgpu.introspect import owned
from vecgpu.introspect.references import outside_references
from vecgpu.snapshots.drawing import is_off_screen_surface

# `style` includes `strong`, `oblique`, `underline` and `wide`.
_FONT_SETTINGS = (
    *("antialiased", "bgcolor", "fgcolor", "kerning", "origin", "pad", "rotation", "size"),
    *("strength", "style", "ucs4", "underline_adjustment", "use_bitmap_strikes", "vertical"),
)


class _Surface:
    def __init__(self, model: Any) -> None:
        self.common = model.copy()
        self._form, self._pixels = self._form_of(self.common), self.common.get_buffer().raw

    def matches(self, other: Any) -> bool:
        is_alike = is_off_screen_surface(other) and self._form_of(other) == self._form
        return is_alike and bool(self._pixels.startswith(other.get_buffer()))

    def new(self) -> Any:
        return self.common.copy()

    @staticmethod
    def _form_of(surface: Any) -> list[Any]:
        names = "size", "flags", "bitsize", "masks", "pitch", "colorkey", "alpha", "clip"
        return [getattr(surface, f"get_{name}")() for name in names]


class _Font:
    def __init__(self, model: Any) -> None:
        self._path, self._resolution = model.path, model.resolution
        self._settings = self._settings_of(model)
        self.common = self.new()
        self._form = self._form_of(self.common)

    def matches(self, other: Any) -> bool:
        return _is_font_from_file(other) and self._form_of(other) == self._form

    def new(self) -> Any:
        freetype = sys.modules["pygame.freetype"]
        freetype.init()  # any env's `close` may have ended pygame
        font = freetype.Font(self._path, resolution=self._resolution)
        for name, value in self._settings.items():
            if getattr(font, name) != value:
                setattr(font, name, value)
        return font

    @staticmethod
    def _settings_of(font: Any) -> dict[str, Any]:
        return {name: getattr(font, name) for name in _FONT_SETTINGS if hasattr(font, name)}

    def _form_of(self, font: Any) -> list[Any]:
        face = font.path, font.name, getattr(font, "style_name", None), font.resolution
        return [*face, self._settings_of(font)]


class CommonDrawings:
    """As `CommonTables`: a copy gets its own when Python code is to run on it."""

    def __init__(self, model: Env, shared: Mapping[int, Any]) -> None:
        self._drawings = {
            name: _Surface(value) if is_off_screen_surface(value) else _Font(value)
            for name, value in owned.own_fields(model, shared).items()
            if is_drawing(value)
        }

    @property
    def objects(self) -> dict[int, Any]:
        return {id(x.common): x.common for x in self._drawings.values()}

    def lend(self, env: Env) -> None:
        for name, drawing in self._drawings.items():
            if drawing.matches(owned.get(env, name)):
                own = [owned.get(env, name)]
                owned.put(env, name, drawing.common)
                if id(own[0]) in outside_references([own], ()):
                    owned.put(env, name, own[0])

    def give_own(self, env: Env) -> None:
        for name, drawing in self._drawings.items():
            if owned.get(env, name) is drawing.common:
                owned.put(env, name, drawing.new())


def is_drawing(thing: Any) -> bool:
    return is_off_screen_surface(thing) or _is_font_from_file(thing)


def _is_font_from_file(thing: Any) -> bool:
    if type(thing) is not getattr(sys.modules.get("pygame.freetype"), "Font", None):
        return False
    try:
        return bool(thing.name) and os.path.isfile(thing.path)
    except RuntimeError:  # pygame has been ended since
        return False
