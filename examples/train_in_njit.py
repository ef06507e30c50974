"""Train a small attention model, with the forward pass, the backward pass and the update in one `@njit`.

Each sequence hides one of ten keywords among filler tokens, and the model must say which. It embeds the
tokens, pools them with learned attention, and classifies the pooled vector.
"""

import numba
import numpy as np

import numba_kernels as nk

KEYWORDS, TOKENS, WIDTH, LENGTH, BATCH = 10, 50, 16, 12, 64


@numba.njit
def step(embeddings, salience, classifier, tokens, is_real, labels, rate):
    """Update the parameters in place, and return the loss. `is_real` is False in padding."""
    vectors = nk.index_select(embeddings, tokens)
    attention = nk.softmax(nk.index_select(salience, tokens), where=is_real)
    pooled = np.zeros((BATCH, WIDTH), np.float32)
    logits = np.zeros((BATCH, KEYWORDS), np.float32)
    for sample, place, feature in np.ndindex(vectors.shape):
        pooled[sample, feature] += attention[sample, place] * vectors[sample, place, feature]
    for sample, feature, keyword in np.ndindex(BATCH, WIDTH, KEYWORDS):
        logits[sample, keyword] += pooled[sample, feature] * classifier[feature, keyword]

    # With the gradient scaled by -rate, every gradient below is the change to make.
    loss, logits_grad = nk.cross_entropy_and_grad(logits, labels, grad_scale=-rate, out=logits)

    pooled_grad, attention_grad = np.zeros_like(pooled), np.zeros_like(attention)
    for sample, feature, keyword in np.ndindex(BATCH, WIDTH, KEYWORDS):
        pooled_grad[sample, feature] += logits_grad[sample, keyword] * classifier[feature, keyword]
    for sample, feature, keyword in np.ndindex(BATCH, WIDTH, KEYWORDS):
        classifier[feature, keyword] += logits_grad[sample, keyword] * pooled[sample, feature]
    vectors_grad = np.empty_like(vectors)
    for sample, place, feature in np.ndindex(vectors.shape):
        attention_grad[sample, place] += pooled_grad[sample, feature] * vectors[sample, place, feature]
        vectors_grad[sample, place, feature] = pooled_grad[sample, feature] * attention[sample, place]
    scores_grad = nk.softmax_grad(attention, attention_grad, where=is_real)
    nk.index_select_grad(salience.shape, tokens, scores_grad, out=salience, accumulate=True)
    nk.index_select_grad(embeddings.shape, tokens, vectors_grad, out=embeddings, accumulate=True)
    return loss


def make_batch(rng):
    tokens, labels = rng.integers(KEYWORDS, TOKENS, (BATCH, LENGTH)), rng.integers(0, KEYWORDS, BATCH)
    lengths = rng.integers(4, LENGTH + 1, BATCH)
    tokens[np.arange(BATCH), rng.integers(0, lengths)] = labels
    return tokens, np.arange(LENGTH) < lengths[:, None], labels


def train(steps=300):
    """The loss at each step."""
    rng = np.random.default_rng(0)
    embeddings = rng.standard_normal((TOKENS, WIDTH), np.float32)
    salience, classifier = np.zeros(TOKENS, np.float32), np.zeros((WIDTH, KEYWORDS), np.float32)
    return [step(embeddings, salience, classifier, *make_batch(rng), 1.0) for _ in range(steps)]


if __name__ == "__main__":
    for number, loss in list(enumerate(train()))[::30]:
        print(f"step {number:3}: loss {loss:.4f}")
