from backends.fixtures import backend, provider  # noqa: F401
