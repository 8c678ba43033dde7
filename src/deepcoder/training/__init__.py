"""What the three trainers share: arguments, checkpoints, metrics, checks and the export of a plain model."""
