"""Runs foreign code in a worker process, and judges what comes back."""
