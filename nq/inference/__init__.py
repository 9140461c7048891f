"""A model folder run over pages."""
