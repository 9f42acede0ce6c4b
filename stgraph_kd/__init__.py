from stgraph_kd.errors import InputError, InputWarning
