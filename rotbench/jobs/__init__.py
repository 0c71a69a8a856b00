"""Each command's whole job as one function, from its inputs to the files that it writes."""
