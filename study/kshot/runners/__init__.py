"""Two ways to drive the one trial function: on Ray Tune, and in this process."""
