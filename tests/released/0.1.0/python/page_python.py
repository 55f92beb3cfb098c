import numpy as np
import opdock

a = np.linspace(0, 1, 5, dtype=np.float32)
assert opdock.lt(a, 0.5).tolist() == [True, True, False, False, False]
opdock.lerp(a, np.ones_like(a), 0.5, out=a)  # in place

turned = opdock.copy(np.arange(6).reshape(2, 3).T, dtype="f16")
assert turned.flags.c_contiguous and turned.tolist() == [[0, 3], [1, 4], [2, 5]]

weights, ids = opdock.moe_route(a.reshape(1, 5), 2, scoring="sigmoid")
assert ids.tolist() == [[4, 3]]

q, v = np.zeros((1, 1, 2, 8)), np.array([3.0, 6.0]).reshape(1, 1, 2, 1)
assert opdock.attention(q, q, v, causal=True).ravel().tolist() == [3, 4.5]

opdock.explain("lt", a, 0.5)["chosen"]
with opdock.flags({"cpu.threads": 1}):
    mask = opdock.call("ge", a, 0.75, impl="cpu/portable")

x = opdock.asarray(a, device="cpu")
assert opdock.ge(x, 0.75).numpy().tolist() == mask.tolist()
