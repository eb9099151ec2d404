"""Metrics as plain functions, with torchmetrics classes over them."""
