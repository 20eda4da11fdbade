"""Search spaces, the Optuna search over them, and the built-in studies."""
