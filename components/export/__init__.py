"""Trained models to SavedModels."""
