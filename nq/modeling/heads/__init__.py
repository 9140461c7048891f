"""Heads: the layers on top of the encoder, with their targets, their loss and their scores."""
