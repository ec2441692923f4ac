"""What is learnt from measured runs: constants, ranges and calibrations."""
