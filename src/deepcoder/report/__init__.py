"""Shows a run: as a few lines, and as one self-contained HTML page."""
