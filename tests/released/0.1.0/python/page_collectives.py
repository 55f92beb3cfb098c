import numpy as np
import opdock

with opdock.Comm(0, 1, lambda mine: [mine]) as comm:  # or from_mpi(c), or from_torch(group)
    x, residual, weight = np.ones((2, 4)), np.ones((2, 4)), np.ones(4)
    comm.all_reduce(x, out=x)
    out, r = comm.all_reduce_rmsnorm(x, residual, weight, eps=0)
    assert (r == 2).all() and (out == 1).all()
