"""Video: reading and writing it, and following a camera's roll from frame to frame."""
