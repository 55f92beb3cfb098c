# One file for machines with and without a GPU.
config: 1
device: [cuda, cpu]
flags:
  cpu.threads: 8
  cuda.block_warps: 16
rules:
  - {match: {op: lerp, device: cpu, dtype: f64}, prefer: cpu/avx2}
  - {match: {op: [lt, le], device: cpu}, flags: {cpu.threads: 4}}
