"""Models in files: saving, loading, export, pretrained and starting weights, and their limits."""
