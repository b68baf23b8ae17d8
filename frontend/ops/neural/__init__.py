"""The operators of neural networks, beyond the basic ones in the folder above."""
