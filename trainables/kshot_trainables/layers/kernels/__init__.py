"""The layers' loops for a CPU, in Numba. Importing them takes a while, so the layers do it at their first use.

Maps are arrays [images, height, width, channels], and their channels fill whole vectors. A kernel runs on one thread,
sums in a fixed order, and computes in float32 even where its maps are stored in bf16. It checks no index.
"""
