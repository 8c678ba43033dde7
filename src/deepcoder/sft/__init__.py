"""Supervised fine-tuning on replies that passed the judge."""
