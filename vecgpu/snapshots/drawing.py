"""pygame's objects, which PettingZoo's envs hold even if they never render, and pickle refuses."""

from __future__ import annotations

import sys
import zlib
from typing import Any

from vecgpu.unpickling import surface_from


def is_font(thing: Any) -> bool:
    """A font is no part of an episode, so an env keeps its own."""
    return type(thing).__name__ == "Font" and type(thing).__module__.startswith("pygame")


def is_off_screen_surface(thing: Any) -> bool:
    """Its pixels are state, as an env may observe them. A window, or a part, cannot be remade."""
    pygame = sys.modules.get("pygame")
    if pygame is None or type(thing) is not pygame.Surface:
        return False
    is_plain = thing.get_parent() is None and thing.get_bitsize() > 8
    return is_plain and thing is not pygame.display.get_surface()


def reduce_surface(surface: Any) -> tuple[Any, ...]:
    layout = surface.get_size(), surface.get_flags(), surface.get_bitsize(), surface.get_masks()
    pixels = zlib.compress(surface.get_buffer().raw, 1)
    return surface_from, (layout, pixels, surface.get_colorkey(), surface.get_alpha())
