"""What an object file does in the place of Python. Numba compiles it; all its values are integers and addresses."""
