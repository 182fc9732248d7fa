"""Makes a stuck or dead server report that, along with the cause."""
