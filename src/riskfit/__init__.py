"""Models trained under conformal risk control."""
