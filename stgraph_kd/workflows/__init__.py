"""One function for each command. Import them from `stgraph_kd`, which loads them on demand."""
