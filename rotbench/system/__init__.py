"""Files, output folders, threads and processes."""
