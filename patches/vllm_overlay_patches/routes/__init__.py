"""Keeps one HTTP request from holding up the others, and answers a client's error with a 4xx."""
