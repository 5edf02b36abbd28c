"""The parts of `repro.speed`."""
