"""From a range of the DAG to a list of steps. Pure Python, and printable."""
