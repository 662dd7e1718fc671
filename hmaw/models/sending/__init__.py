"""Send one request: reserve its cost, retry it, and check its reply."""
