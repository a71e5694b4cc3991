"""Signals and many-band patches that any model learns."""

import numpy as np


def bursts(count, channels=2, steps=96, seed=0):
    """[N, C, steps] in millivolts, and three classes: a burst of one of three frequencies, at a random time."""
    random, labels, time = np.random.default_rng(seed), np.arange(count) % 3, np.arange(steps)
    centres = random.uniform(0.2, 0.8, (count, 1, 1)) * steps
    waves = np.sin(time * 0.4 * 2.0 ** labels[:, None, None]) * np.exp(-(((time - centres) / 10) ** 2))
    return (40 + 300 * waves + random.normal(0, 20, (count, channels, steps))).astype(np.float32), labels


def patches(count, bands=40, side=9, seed=0):
    """[N, bands, side, side], whose classes differ in their spectrum."""
    labels, spectra = np.arange(count) % 3, np.random.default_rng(0).uniform(1000, 3000, (3, bands, 1, 1))
    noise = np.random.default_rng(seed).normal(0, 200, (count, bands, side, side))
    return (spectra[labels] + noise).astype(np.float32), labels
