"""Runs one stage: reuse it or do it, in a child process, with a retry and a deadline."""
