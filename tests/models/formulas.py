"""Naive reference implementations of each model's score, written from the papers.

The function `score_<model name>` scores one triple. Its arguments `h`, `r` and `t` have one float64
array per table as attributes, and `model` provides the options and shared weights.
"""

import numpy as np
from scipy.signal import correlate
from scipy.special import softmax
from scipy.stats import norm


def as_complex(row):
    return row[0::2] + 1j * row[1::2]


def to_numpy(parameter):
    return parameter.detach().double().numpy()


def compute_distance(residual, model):
    return np.linalg.norm(residual, model.options.norm) ** (2 if model.options.squared else 1)


def project_onto_hyperplane(e, w):
    return e - (w @ e) * w


def score_transe(h, r, t, model):
    return -compute_distance(h.entity + r.relation - t.entity, model)


def score_distmult(h, r, t, model):
    return sum(h.entity * r.relation * t.entity)


def score_complex(h, r, t, model):
    return sum(as_complex(h.entity) * as_complex(r.relation) * as_complex(t.entity).conj()).real


def score_rotate(h, r, t, model):
    return -sum(abs(as_complex(h.entity) * np.exp(1j * r.relation) - as_complex(t.entity)))


def score_um(h, r, t, model):
    return -compute_distance(h.entity - t.entity, model)


def score_se(h, r, t, model):
    tail_weights, head_weights = r.ends
    return -compute_distance(head_weights @ h.entity - tail_weights @ t.entity, model)


def score_transh(h, r, t, model):
    residual = (
        project_onto_hyperplane(h.entity, r.normal)
        + r.relation
        - project_onto_hyperplane(t.entity, r.normal)
    )
    return -compute_distance(residual, model)


def score_transr(h, r, t, model):
    return -compute_distance(r.matrix @ h.entity + r.relation - r.matrix @ t.entity, model)


def score_ctransr(h, r, t, model):
    translation = r.translations[np.linalg.norm(t.frozen - h.frozen - r.centres, axis=1).argmin()]
    deviation = model.options.alpha * sum((translation - r.relation) ** 2)
    return (
        -compute_distance(r.matrix @ h.entity + translation - r.matrix @ t.entity, model)
        - deviation
    )


def score_transd(h, r, t, model):
    def project(e):
        matrix = np.outer(r.relation_p, e.entity_p) + np.eye(len(r.relation), len(e.entity))
        length = np.linalg.norm(matrix @ e.entity)
        return matrix @ e.entity / (max(length, 1) if model.options.bounded else 1)

    return -compute_distance(project(h) + r.relation - project(t), model)


def score_transparse(h, r, t, model):
    matrices = r.matrix * r.mask
    return -compute_distance(matrices[-1] @ h.entity + r.relation - matrices[0] @ t.entity, model)


def score_transm(h, r, t, model):
    return r.weight[0] * score_transe(h, r, t, model)


def score_transf(h, r, t, model):
    project = {
        "none": lambda e: e,
        "transh": lambda e: project_onto_hyperplane(e, r.normal),
        "transr": lambda e: r.matrix @ e,
    }[model.options.projection]
    head, tail = project(h.entity), project(t.entity)
    return (head + r.relation) @ tail + head @ (tail - r.relation)


def score_transa(h, r, t, model):
    residual = abs(h.entity + r.relation - t.entity)
    return -residual @ r.metric @ residual


def score_manifolde(h, r, t, model):
    options, h, t = model.options, h.entity, t.entity
    k = {
        "linear": np.dot,
        "gaussian": lambda a, b: np.exp(-sum((a - b) ** 2) / options.sigma**2),
        "polynomial": lambda a, b: (a @ b + options.offset) ** options.degree,
    }[options.kernel]
    if options.surface == "sphere":
        u = r.relation
        manifold_value = k(h, h) + k(u, u) + k(t, t) + 2 * k(h, u) - 2 * k(h, t) - 2 * k(u, t)
    else:
        transform = abs if options.absolute else np.asarray
        manifold_value = k(transform(h + r.relation), transform(t + r.tail_shift))
    return -(abs(manifold_value - r.radius[0] ** 2) ** (2 if options.squared else 1))


def score_kg2e(h, r, t, model):
    residual, variance = h.entity - t.entity - r.relation, h.variance + t.variance
    if model.options.energy == "el":
        return norm.logpdf(0, residual, np.sqrt(variance + r.spread)).sum()
    return -sum((variance + residual**2) / r.spread - np.log(variance / r.spread) - 1) / 2


def score_transg(h, r, t, model):
    mixture_weights = np.exp(r.logits) * r.used
    distances = [
        compute_distance(h.entity + r.relation + step - t.entity, model) for step in r.steps
    ]
    return np.log(
        mixture_weights
        @ np.exp(-np.array(distances) / (h.variance + t.variance))
        / mixture_weights.sum()
    )


def score_rescal(h, r, t, model):
    return h.entity @ r.matrix @ t.entity


def score_hole(h, r, t, model):
    return sum(weight * h.entity @ np.roll(t.entity, -i) for i, weight in enumerate(r.relation))


def score_sme(h, r, t, model):
    def combine(e, side):
        if model.options.bilinear:
            slices = to_numpy(model.tensor[side]).reshape(-1, len(e), len(e))
            return sum(x * matrix @ e for x, matrix in zip(r.relation, slices, strict=True))
        return to_numpy(model.of_entity[side]) @ e + to_numpy(model.of_relation[side]) @ r.relation

    tail_bias, head_bias = to_numpy(model.bias)
    return (combine(h.entity, 1) + head_bias) @ (combine(t.entity, 0) + tail_bias)


def score_ntn(h, r, t, model):
    tail_weights, head_weights = r.ends
    products = [h.entity @ matrix @ t.entity for matrix in r.tensor]
    return r.output @ np.tanh(products + head_weights @ h.entity + tail_weights @ t.entity + r.bias)


def score_mlp(h, r, t, model):
    tail_weights, head_weights = to_numpy(model.ends)
    z = head_weights @ h.entity + to_numpy(model.of_relation) @ r.relation + tail_weights @ t.entity
    return to_numpy(model.output) @ (
        np.tanh(z) if model.options.activation == "tanh" else z.clip(0)
    )


def score_nam(h, r, t, model):
    relation_terms = [0] * (len(model.layers) + 1)
    if model.options.modulated:
        relation_terms = [to_numpy(layer.weight) @ r.relation for layer in model.of_relation]
    z = np.concatenate([h.entity, r.relation])
    for layer, relation_term in zip(model.layers, relation_terms, strict=False):
        z = (to_numpy(layer.weight) @ z + to_numpy(layer.bias) + relation_term).clip(0)
    return z @ t.entity + np.sum(relation_terms[-1])


def relu(x):
    return np.maximum(x, 0)


def apply_batch_norm(x, model, layer_index):
    """Apply a batch norm layer in inference mode. The first axis of `x` is the channel."""
    if not model.norms:
        return x
    layer = model.norms[layer_index]
    parts = layer.running_mean, layer.running_var, layer.weight, layer.bias
    mean, variance, scale, shift = (to_numpy(p).reshape(-1, *[1] * (x.ndim - 1)) for p in parts)
    return (x - mean) / np.sqrt(variance + layer.eps) * scale + shift


def score_images(images, t, model, pad_image):
    """Convolve each image (channels, height, width) separately, and score `t` with the result."""
    features = []
    for image in images:
        padded = pad_image(apply_batch_norm(image, model, 0))
        filters = zip(*map(to_numpy, model.convolution.parameters()), strict=True)
        maps = np.array([correlate(padded, kernel, "valid")[0] + bias for kernel, bias in filters])
        features.extend(relu(apply_batch_norm(maps, model, 1)).transpose(1, 2, 0).ravel())
    hidden = to_numpy(model.linear.weight) @ features + to_numpy(model.linear.bias)
    return relu(apply_batch_norm(hidden, model, 2)) @ t.entity + np.sum(getattr(t, "bias", 0))


def score_conve(h, r, t, model):
    image = np.vstack([x.reshape(-1, model.width) for x in (h.entity, r.relation)])
    return score_images([image[None]], t, model, lambda image: image)


def score_interacte(h, r, t, model):
    padding_size = model.options.kernel // 2
    height, width = np.subtract(model.cells.shape, 2 * padding_size)
    images = []
    for entity_order, relation_order in zip(*model.orders.numpy(), strict=True):
        grids = [x.reshape(-1, width) for x in (h.entity[entity_order], r.relation[relation_order])]
        cells = [[grids[(i + j) % 2][i // 2, j] for j in range(width)] for i in range(height)]
        images.append(np.array([cells]))
    wrap = [(0, 0), (padding_size, padding_size), (padding_size, padding_size)]
    return score_images(images, t, model, lambda image: np.pad(image, wrap, "wrap"))


def score_convtranse(h, r, t, model):
    padding_size = model.options.kernel // 2
    image = np.array([[h.entity], [r.relation]])
    return score_images(
        [image], t, model, lambda x: np.pad(x, [(0, 0), (0, 0), (padding_size, padding_size)])
    )


# These are decoders on an encoder's output. tests/encoders tests the encoders.
score_sacn, score_rgcn = score_convtranse, score_distmult


def compute_triple_features(h, r, t, model):
    columns = np.array([h.entity, r.relation, t.entity])
    return relu(to_numpy(model.filters) @ columns + to_numpy(model.offsets)[:, None])


def score_convkb(h, r, t, model):
    return -to_numpy(model.output) @ compute_triple_features(h, r, t, model).ravel()


def score_capse(h, r, t, model):
    def squash(x):
        return x * np.linalg.norm(x) / (1 + x @ x)

    capsules, matrices = (
        compute_triple_features(h, r, t, model).T,
        to_numpy(model.votes).transpose(1, 2, 0),
    )
    votes = np.array([matrix @ squash(u) for matrix, u in zip(matrices, capsules, strict=True)])
    logits = np.zeros(len(votes))
    for _ in range(model.options.routing):
        output = squash(len(votes) * softmax(logits) @ votes)
        logits += votes @ output
    return np.linalg.norm(output)


def score_transc(h, r, t, model):
    kind, is_inverse, allows_concept_head = r.role
    if kind == 0:
        return score_transe(h, r, t, model)
    child, parent = (t, h) if is_inverse else (h, t)
    (m_i,), (m_j,) = child.radius * child.is_concept, parent.radius * parent.is_concept
    distance = np.linalg.norm(child.entity - parent.entity)
    if kind == 1:
        energy, head_mismatch = distance - m_j, child.is_concept[0] and not allows_concept_head
    else:
        energy = m_i - m_j if distance < m_i - m_j else distance + m_i - m_j
        head_mismatch = not child.is_concept[0]
    return -model.options.sharpness * (energy + 10 * (head_mismatch + 1 - parent.is_concept[0]))
