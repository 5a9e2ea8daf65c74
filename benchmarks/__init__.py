"""Speed and memory beside a peer. docs/benchmarks.md has the method and the figures."""
