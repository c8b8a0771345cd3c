"""Models in graphs and graph files."""
