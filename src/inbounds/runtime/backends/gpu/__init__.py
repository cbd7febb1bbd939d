"""What the back ends of GPUs share: the words of a launch, and reporting faults."""
