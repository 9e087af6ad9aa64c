"""What the book's pages ask of Python. It runs in a browser, without NumPy or pandas."""
