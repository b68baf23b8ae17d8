"""Devices, their memory and launches, through NVIDIA's driver."""
