"""Steer: estimate the roll, then run only the views that it calls for."""
