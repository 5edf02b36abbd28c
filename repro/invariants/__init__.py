"""The experiments of `repro.expressivity`."""
