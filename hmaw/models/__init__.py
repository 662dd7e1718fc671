"""Models: how they are named and reached, and the gate that every request passes.

The loose files make a model and hold its parts. Stored pickles name `local`, `server`, `pace` and `prices`.
"""
