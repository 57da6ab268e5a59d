"""The inference engines and servers that demur is compared with."""
