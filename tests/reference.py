"""The losses in float64 NumPy, written row by row from the papers' equations.

Arguments named `fixed` hold what the papers do not differentiate, so that finite differences give
the intended gradient.
"""

import keras
import numpy as np


def softmax(z):
    exponentials = np.exp(z - z.max(axis=-1, keepdims=True))
    return exponentials / exponentials.sum(axis=-1, keepdims=True)


def nll(row, label):
    return np.logaddexp.reduce(row) - row[label]


def class_confusion(z, fixed, temperature):
    p, held = softmax(z / temperature), softmax(fixed / temperature)
    certainty = 1 + np.exp((held * np.log(held + 1e-5)).sum(axis=1))
    confusion = p.T @ np.diag(len(z) * certainty / certainty.sum()) @ p
    confusion /= confusion.sum(axis=1, keepdims=True)
    return (confusion.sum() - np.trace(confusion)) / z.shape[1]


def threshold(z):
    top = softmax(z).max(axis=1)
    return top.mean() - 2 * top.std(ddof=1)


def mixup(z, source_labels, target_labels, ratio):
    rows = zip(z, source_labels, target_labels, strict=True)
    return np.mean([ratio * nll(row, s) + (1 - ratio) * nll(row, t) for row, s, t in rows])


def matching(student, fixed_teacher, rows, average):
    total = sum(nll(student[i], fixed_teacher[i].argmax()) for i in rows)
    return total / (len(student) if average == "batch" else max(len(rows), 1))


def penalty(z, temperature, rows, average):
    total = -sum(np.log(np.delete(softmax(z[i] / temperature), z[i].argmax()).sum()) for i in rows)
    return total / (len(z) if average == "batch" else max(len(rows), 1))


def consistency(first, second, compare):
    if compare == "logits":
        return ((first - second) ** 2).mean()
    return ((softmax(first) - softmax(second)) ** 2).sum() / len(first)


def domain_loss(source, target, kernel):
    log_sigmoid = lambda x: -np.logaddexp(0, -x)  # noqa: E731
    return -(log_sigmoid(source @ kernel).mean() + log_sigmoid(-target @ kernel).mean()) / 2


def moved_centroids(centroids, features, labels):
    moved = centroids.copy()
    for k in set(labels):
        moved[k] = 0.7 * centroids[k] + 0.3 * features[labels == k].mean(axis=0)
    return moved


def numeric_gradients(function, *arrays, step=1e-5):
    arrays = [np.array(array, "float64") for array in arrays]
    gradients = [np.zeros_like(array) for array in arrays]
    for array, gradient in zip(arrays, gradients, strict=True):
        for index in np.ndindex(array.shape):
            middle = array[index]
            for sign in (1, -1):
                array[index] = middle + sign * step
                gradient[index] += sign * function(*arrays) / (2 * step)
            array[index] = middle
    return gradients


def backend_gradients(function, *arrays):
    """The value and the gradients, by the current backend's own differentiation."""
    tensors = [keras.ops.convert_to_tensor(np.array(array, "float32")) for array in arrays]
    if keras.backend.backend() == "jax":
        import jax

        value, gradients = jax.value_and_grad(lambda each: function(*each))(tensors)
    elif keras.backend.backend() == "torch":
        import torch

        value = function(*(tensor.requires_grad_() for tensor in tensors))
        gradients = torch.autograd.grad(value, tensors, materialize_grads=True)
    else:
        import tensorflow as tf

        with tf.GradientTape() as tape:
            tape.watch(tensors)
            value = function(*tensors)
        gradients = tape.gradient(value, tensors, unconnected_gradients="zero")
    return float(keras.ops.convert_to_numpy(value)), list(
        map(keras.ops.convert_to_numpy, gradients)
    )
