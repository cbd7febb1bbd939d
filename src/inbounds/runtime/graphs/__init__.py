"""Recording launches and copies as a graph, and replaying them."""
