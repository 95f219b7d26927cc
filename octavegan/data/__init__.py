"""From whatever the user has to batches of uint8 pixels."""
