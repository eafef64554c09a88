"""What expressions evaluate to at compile time."""
