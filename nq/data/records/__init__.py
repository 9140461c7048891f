"""Windows to training records: augment, label, sample, shuffle and write."""
