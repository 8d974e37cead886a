"""Converts agents to and from other formats: SB3's zips, and ONNX."""
