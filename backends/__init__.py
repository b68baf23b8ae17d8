"""From a scheduled graph to running code. What is outside `cpu/` does not depend on the device."""
