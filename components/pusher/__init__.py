"""Puts whole versions where TF Serving looks, and never half of one."""
