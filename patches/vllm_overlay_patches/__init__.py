"""The fixes. Each folder that holds a declaration.py is one patch."""
