"""The CPU's attention kernel, and the routines that it calls."""
