"""Files, downloads, worker processes, the terminal and errors."""
