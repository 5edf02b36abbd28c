from dss_tf.linear.gated import GatedNetwork, GatedSystem

__all__ = ["GatedNetwork", "GatedSystem"]
