"""Keeps released names working after their code has moved. Nothing in nq uses those names."""
