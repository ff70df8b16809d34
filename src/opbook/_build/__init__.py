"""Building op libraries: the compiler is called directly, and all that can be is cached."""
