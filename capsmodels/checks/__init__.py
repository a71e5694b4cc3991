"""Whether a machine, a card, a step or a routing computes what it should."""
