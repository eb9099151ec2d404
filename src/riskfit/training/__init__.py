"""Objectives, and the LightningModules that run them."""
