"""Errors, settings and the task: what every other folder builds on."""
