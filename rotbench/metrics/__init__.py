"""Average precision, its intervals, and box occupancy."""
