"""Objectives, the LightningModules that run them, and learners."""
