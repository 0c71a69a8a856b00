"""The sweep over models, methods and angles: planned for shared work, and resumable."""
