"""The training step, the loop and checkpoints."""
