"""Models: how they are named and reached, and the gate that every request passes."""
