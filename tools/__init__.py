"""What contributors run. None of it is installed."""
