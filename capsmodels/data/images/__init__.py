"""From image files to model inputs. Training and prediction share this code, and it needs no torch."""
