"""Tensor environments and the Gymnasium adapter."""
