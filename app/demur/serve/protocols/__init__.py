"""Request decoding and response encoding for each inference protocol."""
