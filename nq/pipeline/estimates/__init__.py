"""The memory, time and disk that a run will need."""
