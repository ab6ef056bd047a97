"""Writing a graph as a file, in the forms that its runtime runs fastest."""
