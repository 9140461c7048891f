"""Answers against gold labels: the metrics, their intervals and the submission check."""
