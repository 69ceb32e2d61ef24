"""The request service: bytes in, typed commands or a clear refusal out."""
