"""Capturing a step as a graph, and compiling it. Only a run that compiles imports this package."""
