"""Matrix products, norms and factorizations."""
