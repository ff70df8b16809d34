"""The frameworks that run opbook's ops: one adapter for each, and what they share."""
