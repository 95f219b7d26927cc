"""Each method turns its settings into a Plan."""
