"""The one folder that a program may write in."""

import os

from .confine import SCRATCH_BYTES, SCRATCH_ENTRIES


def full(folder: str) -> bool:
    folders, entries, size = [folder], 0, 0
    for path in folders:
        try:
            with os.scandir(path) as listing:
                for entry in listing:
                    entries += 1
                    size += entry.stat().st_blocks * 512
                    if entries > SCRATCH_ENTRIES or size > SCRATCH_BYTES:
                        return True
                    if entry.is_dir():
                        folders.append(entry.path)
        except (FileNotFoundError, NotADirectoryError):  # the program is at work
            continue
        except OSError:  # unreadable, or nested past the longest path: it could hide anything
            return True
    return False


def wipe(folder: str) -> None:
    """Empty the folder. Subfolders are moved up instead of entered, so that no depth is too great."""
    while entries := list(os.scandir(folder)):
        for entry in entries:
            if not entry.is_dir():
                os.unlink(entry)
                continue
            os.chmod(entry, 0o700)
            for inner in list(os.scandir(entry)):
                if inner.is_dir():
                    os.chmod(inner, 0o700)
                os.rename(inner, os.path.join(folder, os.urandom(12).hex()))
            os.rmdir(entry)
