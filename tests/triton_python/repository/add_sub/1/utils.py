OLD = -1
