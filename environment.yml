# What PyPI lacks, or has only with system libraries. `make` adds requirements.txt by pip.
name: dss-tf
channels:
  - conda-forge
dependencies:
  - python=3.12
  - fenics-dolfinx=0.11
  - python-gmsh=4.15
  - scikit-sparse=0.5
  - pip
