"""The CPU back end: vector loops, register tiles, object code and the executor."""
