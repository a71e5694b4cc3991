"""The rules by which images are split, so that no copy or relative of a test image is trained on."""
