"""Playing a policy: its scores, videos and recordings."""
