"""What kubectl makes of a kubeconfig. Where that cannot be done, `Unusable` says why."""
