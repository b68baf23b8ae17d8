"""The public names: MindSpore's module paths, and `cellc.compile`."""
