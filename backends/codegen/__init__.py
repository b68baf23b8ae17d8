"""The part of code generation that all devices share."""
