"""Samples episodes from a model and has them judged."""
