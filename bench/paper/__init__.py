"""The parts of paper_experiments.py."""
