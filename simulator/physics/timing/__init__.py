"""Traffic, rates and constants give seconds. Everything broadcasts."""
