"""Many runs at once: sweeps and comparisons."""
