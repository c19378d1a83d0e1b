"""Checking and timing a program against other runtimes."""
