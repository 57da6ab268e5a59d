"""ASGI middleware, routes and error responses."""
