"""What is done with a trained model: evaluate, compare, predict, explain and inspect."""
