"""Choosing and starting TPUs, GPUs and CPUs, and the TPU compiler."""
