"""The papers' figures and claims, and how stored results stand to them."""
