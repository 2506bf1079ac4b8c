"""Every public call, beside the best one that a user has without us."""
