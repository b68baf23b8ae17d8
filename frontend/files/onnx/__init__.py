"""Writes ONNX models."""
