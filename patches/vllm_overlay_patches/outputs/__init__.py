"""Makes sure that a reply holds exactly what its request produced, and then ends."""
