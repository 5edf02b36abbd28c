"""An inverse problem: find the wire's shape from the soap film's heights inside it."""

import numpy as np
import skfem
from minimal_surface import Film, wire  # Starts Keras quietly, so it comes first.

# isort: split
import tensorflow as tf
from scipy.optimize import minimize

import dss_tf

mesh = skfem.MeshTri.init_circle(3)
graph, (x, y) = wire(mesh, lambda x, y: 0.9 * x * y - 0.5 * x**3 + 0.2 * y), mesh.p
inside = np.hypot(x, y) < 0.6
measured = dss_tf.solve(Film, graph).value[inside]


def misfit(weights):
    with tf.GradientTape() as tape:
        tape.watch(weights := tf.constant(weights))
        height = tf.linalg.matvec(np.c_[x * y, x**3, y], weights)
        nodes = tf.stack([graph.nodes[:, 0], height], axis=1)
        film = dss_tf.differentiable_solve(Film, graph, nodes=nodes)
        error = tf.reduce_sum((film[inside] - measured) ** 2)
    return error.numpy(), tape.gradient(error, weights).numpy()


found = minimize(misfit, np.zeros(3), jac=True)
print("The wire is {:.4f} xy {:+.4f} x³ {:+.4f} y".format(*found.x))
