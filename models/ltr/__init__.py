"""The AFRA paper's learning-to-rank baseline, on TF-Ranking."""
