"""Operators that make tensors, or move their elements by rules that are known while tracing."""
