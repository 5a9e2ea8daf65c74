"""Training with several processes: how they meet, and how their gradients are averaged."""
