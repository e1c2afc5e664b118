"""Trains an MLP on scikit-learn's digits with accuracy as the fitness, which has no gradient."""

import numpy as np
from sklearn.datasets import load_digits

import egg

random = np.random.default_rng(0)
images, labels = load_digits(return_X_y=True)
held_out, training = np.split(random.permutation(len(images)), [300])
images = ((images - images[training].mean(0)) / 16).astype(np.float32)

optimizer = egg.Optimizer(
    {
        "w1": random.normal(0, 1 / 8, (256, 64)),
        "b1": np.zeros(256),
        "w2": random.normal(0, 1 / 16, (10, 256)),
        "b2": np.zeros(10),
    },
    sigma=0.05,
)

for _ in range(3000):
    members = optimizer.ask()
    # Each pair of members gets one example of its own, which learns fastest.
    batch = random.choice(training, len(members) // 2).repeat(2)
    hidden = np.maximum(members.linear("w1", images[batch], bias="b1"), 0)
    scores = members.linear("w2", hidden, bias="b2")
    optimizer.tell(scores.argmax(-1) == labels[batch])

p = optimizer.params
scores = np.maximum(images[held_out] @ p["w1"].T + p["b1"], 0) @ p["w2"].T + p["b2"]
print(f"held-out accuracy: {(scores.argmax(-1) == labels[held_out]).mean():.3f}")
