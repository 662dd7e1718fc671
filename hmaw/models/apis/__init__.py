"""What differs among providers and their models: addresses, keys, settings, list prices and errors."""
