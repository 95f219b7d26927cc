"""The one trainer. It runs any Plan and knows no method by name."""
