"""Plumbing that knows nothing of capsules: files, names, settings, devices and the installed code."""
