"""Keeps compiled code on disk, and compiles what is missing on several cores."""
