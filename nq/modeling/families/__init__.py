"""Encoder families, one file each. None imports TensorFlow until layers are made."""
