"""A soap film on a bent wire: the surface of least area with a given rim."""

import numpy as np
import skfem

import dss_tf

dss_tf.start_keras()


class Film(dss_tf.Problem):
    node_features = 2  # A flag on the rim, and the wire's height there.
    elements = {"cells": dss_tf.ElementKind(corners=3, dimension=2)}

    def loss(self, state, graph):
        cells, xp = graph.elements("cells"), graph.xp
        return cells.integral(xp.sqrt(1 + xp.sum(cells.gradient(state[..., 0]) ** 2, axis=-1)))

    def constrain(self, state, graph):
        return graph.xp.where(graph.nodes[..., :1] > 0, graph.nodes[..., 1:], state)


def wire(mesh, height):
    rim = np.isin(np.arange(mesh.nvertices), mesh.boundary_nodes())
    return dss_tf.InteractionGraph.from_mesh(mesh.p.T, mesh.t.T, np.c_[rim, rim * height(*mesh.p)])


if __name__ == "__main__":
    solution = dss_tf.solve(Film, wire(skfem.MeshTri.init_circle(4), lambda x, y: x * y + x**3))
    print(f"{solution.status[0]} after {solution.iterations[0]} iterations")
