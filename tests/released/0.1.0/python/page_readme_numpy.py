import numpy as np
import opdock

a, b = np.zeros(4, np.float16), np.arange(4, dtype=np.float16)
blend = opdock.lerp(a, b, 0.25)
assert opdock.lt(blend, 0.5).tolist() == [True, True, False, False]
values, indices = opdock.topk(blend, 2)
assert indices.tolist() == [3, 2]
