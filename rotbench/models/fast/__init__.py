"""Faster layers for inference, with the same results."""
