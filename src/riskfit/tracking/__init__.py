"""MLflow: following run folders into a store, their models, and the UI. No job imports it."""
