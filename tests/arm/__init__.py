"""Runs Arm code under qemu, through object files: `make arm-check`."""
