"""What each C++ file of a checkout includes."""

import functools
import re

_INCLUDE = re.compile(r'^\s*#\s*include\s*["<]([^">]+)[">]', re.MULTILINE)


@functools.cache
def names_in(path):
    """As they are written."""
    return _INCLUDE.findall(path.read_text())


class Includes:
    def __init__(self, root):
        self.root = root
        self.folders = [root / "csrc", root / "tests"]

    def of(self, path):
        """The project's own files among them, however their paths are spelt."""
        for name in names_in(path):
            places = ((folder / name).resolve() for folder in [path.parent, *self.folders])
            if header := next((place for place in places if place.is_file()), None):
                yield header

    def reached_from(self, path):
        """The file, and each of the project's headers that it reaches."""
        found = {path}
        pending = [path]
        while pending:
            fresh = set(self.of(pending.pop())) - found
            found |= fresh
            pending += fresh
        return sorted(found)
