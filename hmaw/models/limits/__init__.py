"""What may stop a request: the limits on calls, cost and concurrency, and dry runs."""
