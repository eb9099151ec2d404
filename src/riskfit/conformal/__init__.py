"""Conformal maths on anyone's tensors or arrays."""
