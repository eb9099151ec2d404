"""Triage and audit on a saved model."""
