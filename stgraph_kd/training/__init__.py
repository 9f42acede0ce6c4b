"""Methods as sums of named loss terms, and the one loop that trains them all."""
