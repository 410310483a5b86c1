"""The baselines that the gate adds, all in one step."""
