"""Models from other libraries and tools."""
