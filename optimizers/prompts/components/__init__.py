"""The kinds of component that a search may change. Each has one file, and a place in `base.KINDS`."""
