"""Measures of an A/B test."""
