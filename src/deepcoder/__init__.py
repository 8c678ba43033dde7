"""Train a code model on judged rollouts, and promote it only on evidence."""
