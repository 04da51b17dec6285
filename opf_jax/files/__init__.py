"""From bytes to arrays and back. Nothing here knows what the arrays mean."""
