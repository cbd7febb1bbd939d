"""Lists the files beside a source that give its mask, its place or its no-data value."""

import os
from pathlib import Path

from inbounds.image.io.companions import world_file_names


def left_behind(path: Path) -> list[str]:
    """Describe those that are there. No output gets what they hold."""
    names = f"{path.name}.aux.xml", f"{path.name}.msk", *world_file_names(path.name)
    # A file system that ignores case has each world file under two names.
    found = {name.lower(): name for name in reversed(names) if os.path.isfile(path.parent / name)}
    return [f"what {name} holds" for name in sorted(found.values())]
