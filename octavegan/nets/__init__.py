"""Networks. They know nothing of losses or schedules."""
