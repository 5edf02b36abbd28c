"""PSS/E and CGMES models, which pypowsybl reads."""
