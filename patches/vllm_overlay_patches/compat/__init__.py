"""What differs between vLLM's releases, and Protocols for those of its objects that patches touch."""
