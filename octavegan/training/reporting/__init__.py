"""What a run tells of itself: its log, its progress line and its report."""
