"""JAX as a host."""
