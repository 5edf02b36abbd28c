"""Test meshes, made when they are needed, from a seed that no model trained on."""

import numpy as np

from data_gen import poisson
from dss_tf.graph import InteractionGraph
from dss_tf.instances import Instances

TEST_SEED = 2020

_made: dict[tuple[int, int], list[Instances]] = {}


def unseen_meshes(nodes: int, count: int, seed: int = TEST_SEED) -> list[Instances]:
    """A smaller count gives the first meshes of a larger one."""
    if len(_made.get((nodes, seed), [])) < count:
        with poisson.generate(nodes, {"test": count}, seed) as instances:
            _made[nodes, seed] = list(instances)
    return _made[nodes, seed][:count]


def as_batch(instances: list[Instances]) -> Instances:
    graph = InteractionGraph.concatenate([instance.graph for instance in instances])
    return Instances(graph, np.concatenate([np.asarray(instance.states) for instance in instances]))
