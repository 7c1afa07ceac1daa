"""A learner of your own: word vectors from any text file (Mikolov et al., NeurIPS 2013).

nearmem embed my-text.txt --learner examples/own_learner.py
"""

import re
from pathlib import Path

import numpy as np
from scipy.special import expit

from nearmem import Batch, Gradients, Learner, Table


class SkipGram(Learner):
    """A word's vector should agree with the next word's context vector, not a random word's."""

    name = "skip-gram"
    DIM = 16
    SAMPLES_PER_STEP = 128
    RATE = 0.05

    def __init__(self, data, options):
        text = Path(data).read_text(encoding="utf-8", errors="replace")
        words, self.text = np.unique(re.findall(r"\w+", text.lower()), return_inverse=True)
        super().__init__(options, samples=len(self.text) - 1)
        self.tables = (Table("words", len(words), words), Table("contexts", len(words), words))

    def batches(self, step):
        places = self.shuffled_samples(step)
        return list(map(Batch.of_keys, self.keys_at(places, self.random(step))))

    def gradients(self, batch, bags, dense):
        word, near, far = np.split(bags, 3)
        margin = (word * (near - far)).sum(axis=1, keepdims=True)
        slope = -expit(-margin)
        for_bags = np.concatenate([slope * (near - far), slope * word, -slope * word])
        return Gradients(np.logaddexp(0, -margin).sum(), for_bags)

    def evaluate(self, rows, dense):
        """How often the next word outscores a random one. Ties count half."""
        places = np.arange(min(self.samples, 10_000))
        word, near, far = map(rows, np.split(self.keys_at(places, self.random(self.steps)), 3))
        return {"auc": float(np.mean(np.sign((word * (near - far)).sum(axis=1)) + 1) / 2)}

    def keys_at(self, places, random):
        """The words, then their neighbours, then random words. Keys run on through the tables."""
        contexts = self.first_keys[1]
        near, far = self.text[places + 1], random.choice(self.text, places.shape)
        return np.hstack([self.text[places], contexts + near, contexts + far])
