"""Networks, and the fitted predictor that is scored, saved and loaded."""
