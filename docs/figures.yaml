# The measured figures of the manual. After editing this file, write them into the pages with
#
#     PYTHONPATH=scripts .venv/bin/python -m pages.figures
#
# A page holds a table between the lines "<!-- figures: NAME -->" and "<!-- end -->".
# To measure a table again, run its command and replace its hardware, runs, rows and notes.
# The README's ranges and its charts follow from the rows.
#
#   hardware  a key of the next section
#   command   what measures the table. CASE stands for a row's case. Run "python -m peers.NAME"
#             on a built tree, with PYTHONPATH=build/python:bench
#   runs      optional: how many runs a figure comes from, and how much they vary
#   columns   the headings, separated by "|"
#   rows      one on each line, with cells separated by "|"
#   notes     optional: figures that stand under the table, as Markdown

hardware:
  h100: one H100 80GB HBM3 (CUDA 13.0, PyTorch 2.11)
  h100-cudnn: one H100 80GB HBM3 (CUDA 13.0, PyTorch 2.11, cuDNN 9.19)
  h100-jax: one H100 80GB HBM3 (CUDA 13.0, JAX 0.11.2)
  h100-transformers: one H100 80GB HBM3 (CUDA 13.0, PyTorch 2.11, transformers 5.17)
  xeon: two shared cores of a Xeon (Emerald Rapids, which has AMX; PyTorch 2.11)
  zen3: two shared cores of an EPYC (Zen 3, which has AVX2 and no AVX-512)
  zen3-peers: two shared cores of an EPYC (Zen 3, with AVX2 alone; NumPy 2.4, PyTorch 2.16)
  zen5: two shared cores of an EPYC (Zen 5, NumPy 2.4, PyTorch 2.16)
  zen5-jax: two shared cores of an EPYC (Zen 5, JAX 0.10.2)
  zen5-pocl: two shared cores of an EPYC (Zen 5, PoCL 3.1)

tables:
  # ---- transformers.md ----

  models-h100:
    hardware: h100-transformers
    command: python -m peers.generate 1B 8B MoE --device cuda --ways opdock WEIGHTS eager
    runs: Each figure is the median of three calls in one run.
    columns: model | weights | ms a token | share of the limit | the same, without the prompt | ratio to transformers
    rows: |
      1B  | `bf16` | 1.09 | 71.0% | 80.6% | 16.8
      1B  | `fp8`  | 0.82 | 47.9% | 56.1% | 22.3
      1B  | `int8` | 0.81 | 49.5% | 58.0% | 22.7
      1B  | `int4` | 0.67 | 31.0% | 37.9% | 27.5
      8B  | `bf16` | 5.43 | 86.9% | 89.7% | 5.9
      8B  | `int4` | 2.09 | 59.9% | 65.7% | 15.2
      MoE | `bf16` | 1.12 | 55.5% | 63.8% | 20.8
      MoE | `int4` | 0.76 | 21.9% | 26.3% | 30.6
    notes: |
      transformers is eager and in `bf16` in every row, so its time depends on the host's CPU: on another host it was a
      quarter less. The first token comes within 2 s of calling `accelerate`, in a new process too.

  models-h100-batches:
    hardware: h100-transformers
    command: python -m peers.generate 1B 8B --device cuda OPTIONS
    columns: options | model | ms | ratio | to
    rows: |
      `--batch 32 --ways opdock compiled` | 1B | 1.83 a step | 3.10 | transformers, compiled with a static cache
      the same                            | 8B | 8.15 a step | 2.06 | the same
      `--prompt 4096 --tokens 1`          | 1B | 21.6        | 1.33 | eager transformers
      the same                            | 8B | 98.9        | 1.33 | the same

  models-cpu:
    hardware: zen3
    command:
      - python -m peers.generate 1B --ways opdock int8 int4 eager --tokens 32 --prompt 16
      - python -m peers.generate 1B --ways opdock int8 int4 eager --tokens 1 --prompt 512
    runs: Each figure is from one run. A step's time leaves the prompt out.
    columns: weights | ms a step | share of the limit | ratio to transformers | a prompt of 512, s | its ratio
    rows: |
      `bf16` | 59 | 91% | 2.5 | 6.0 | 8.5
      `int8` | 32 | 86% | 4.6 | 4.1 | 12
      `int4` | 17 | 82% | 8.6 | 2.5 | 21
    notes: |
      PyTorch has no fast `bf16` product on this processor. On a Zen 5, where it has, the prompt's ratio is 1.3 in
      `bf16` and 2.2 in `int4`, and a step reaches 80 to 90% of the limit in `bf16` and 70 to 83% in `int4`.

      On two cores of a busy Xeon, where both use AMX, the prompt's ratio is 1.2 to 1.8 in `bf16` and 1.7 to 2.0 quantised. A step
      there reaches 87% of the limit in `bf16`, and 71% in `int4`.

  perplexity:
    hardware: zen3
    command: python -m peers.perplexity alice29.txt
    runs: >
      The model is SmolLM2-135M. The text is Alice's Adventures in Wonderland, from the Canterbury Corpus, and its
      first 16 windows of 1,024 tokens are each scored by themselves. transformers' own row is from a Zen 5.
    columns: run by | perplexity
    rows: |
      transformers, in `bf16` | 14.00
      opdock, in `bf16`       | 13.99
      `kv_cache="fp8"`        | 14.15
      `weights="int8"`        | 14.08
      `weights="fp8"`         | 14.27
      `weights="int4"`        | 21.58
    notes: Rounding to 4 bits without calibration costs so small a model much. Measure your own before you use it.

  # ---- llama.md ----

  llama-cpu:
    hardware: zen3
    command: python -m peers.llama FOLDER
    runs: Each figure is the median of three runs, and is a ratio to llama.cpp without the backend.
    columns: type | a prompt of 512 | decoding | peak memory | time to the first token
    rows: |
      `BF16`   | 1.69 (86 tokens a second) | 1.23 (12) | 1.03 | 16 (3.8 s)
      `Q8_0`   | 1.81 (103)                | 1.70 (26) | 1.05 | 16 (2.7 s)
      `Q4_0`   | 2.44 (177)                | 1.52 (42) | 0.67 | 3.0 (1.7 s)
      `Q4_K_M` | 2.01 (172)                | 1.35 (35) | 0.74 | 2.4 (1.8 s)
    notes: |
      The backend starts later, since it packs every weight, while llama.cpp maps a file that is already in memory.
      Where both read the file, by `--load-mode none`, that ratio is 1.2 to 2.1.

  llama-xeon:
    hardware: xeon
    command: python -m peers.llama FOLDER --threads 2 --samples 2
    runs: Each figure is from two runs, beside other work, and is a ratio to llama.cpp without the backend.
    columns: type | AMX | a prompt of 512 | decoding | peak memory | time to the first token
    rows: |
      `BF16`   | yes | 6.69 (366 tokens a second) | 1.43 (7.0) | 0.99 | 6.5 (2.3 s)
      `Q8_0`   | yes | 2.76 (349)                 | 1.10 (15)  | 0.49 | 2.6 (1.7 s)
      `Q4_0`   | yes | 2.81 (381)                 | 1.37 (26)  | 0.53 | 3.4 (1.3 s)
      `Q4_K_M` | yes | 3.19 (466)                 | 1.82 (25)  | 0.54 | 3.9 (1.4 s)
      `Q8_0`   | no  | 5.33 (265)                 | 1.85 (14)  | 0.99 | 6.3 (1.8 s)
      `Q4_0`   | no  | 3.65 (268)                 | 1.75 (24)  | 0.61 | 2.4 (1.3 s)
      `Q4_K_M` | no  | 2.71 (247)                 | 2.00 (23)  | 0.68 | 2.0 (1.5 s)
    notes: |
      In the rows without AMX, llama.cpp is built without it and the config denies `cpu/amx`, so both use AVX-512 with VNNI.
      llama.cpp does not use AMX for `BF16`.

  llama-h100:
    hardware: h100
    command: python -m peers.llama FOLDER --peer libggml-cuda.so --threads 4 --tokens 64 --model MODEL
    runs: >-
      A figure of the 1B is from two runs, and one of the 8B from one. Each is a ratio to llama.cpp's own CUDA
      backend.
    columns: model | type | a prompt of 512 | decoding | the host's peak memory | time to the first token
    rows: |
      1B | `BF16`   | 1.15 (105,000 tokens a second) | 1.17 (849)   | 1.05 | 1.42 (1.1 s)
      1B | `Q4_K_M` | 2.34 (104,000)                 | 1.16 (1,054) | 1.01 | 1.68 (1.0 s)
      8B | `BF16`   | 1.11 (31,200)                  | 1.07 (181)   | 1.01 | 1.01 (3.2 s)
    notes: |
      The 8B has the shape of Llama 3 8B, and decodes at 85% of [the limit](transformers.md#speed).

  # ---- performance.md ----

  pointwise-h100:
    hardware: h100
    command: scripts/bench lt lerp copy --device cuda
    runs: The figures are from one run.
    columns: case | GB/s | share | ratio to eager | ratio to `torch.compile`
    rows: |
      `lt f32[2^27] f32[2^27]`                  | 3,111 | 97.8% | 1.01 | 1.00
      `lt f16[2^27] f16[2^27]`                  | 3,119 | 98.0% | 1.01 | 1.00
      `lt f32[2^27] 0.5`                        | 3,099 | 97.4% | 1.00 | 1.00
      `lt f16[2^27] 0.5`                        | 3,058 | 96.1% | 1.01 | 1.00
      `lt f16[8192,8192] f16[8192]`             | 3,019 | 94.8% | 2.58 | 1.01
      `lt f16[8192,8192] f32[8192,8192]`        | 3,083 | 96.9% | 1.61 | 1.00
      `lt f16[8192,8192]`, one side transposed  | 2,979 | 93.6% | 4.72 | 1.00
      `lerp f32[2^27]`, tensor weight           | 3,116 | 97.9% | 1.00 | 1.00
      `lerp f16[2^27]`, tensor weight           | 3,106 | 97.6% | 1.00 | 1.00
      `lerp f32[2^27]`, weight 0.3              | 3,092 | 97.2% | 1.01 | 1.01
      `lerp f16[2^27]`, weight 0.3              | 3,082 | 96.8% | 1.01 | 1.01
      `lerp bf16[8192,8192]`, weight `[8192,1]` | 3,056 | 96.0% | 1.50 | 1.01
      `copy f32[2^27]`                          | 3,028 | 95.1% | 1.24 | 1.01
    notes: |
      These shares are of 3,183 GB/s, the ceiling over 2 GiB. The ceiling over fewer bytes is up to 2% lower.

  pointwise-h100-irregular:
    hardware: h100
    command: opdock bench --device cuda CASE
    runs: Each figure is from one run.
    columns: case | share
    rows: |
      `lt f32[2^24,3] f32[3]`       | 95%
      `lt f16[2^26]+1 f16[2^26]`    | 93%
      `lt f16[8191,8193] f16[8193]` | 84%
      `lt u8[2^28] 7`               | 81%
      `lt u8[2^26] f32[2^26]`       | 75%

  small-calls-h100:
    hardware: h100
    command: [build/bin/cuda_call_cost, scripts/bench lt lerp --device cuda]
    columns: called from | host time, µs | compared with
    rows: |
      C                          | 3.5–4.0 | 0.95–1.03 times as long as a raw launch of an empty kernel
      Python, on PyTorch tensors | 4.6–6.9 | 1.09–1.63 times as fast as PyTorch's own op

  pointwise-cpu:
    hardware: zen3-peers
    command: [opdock bench --device cpu lt lerp, scripts/bench lt lerp --device cpu]
    runs: The figures are from one run. Other virtual machines change times by up to half.
    columns: case | GB/s | share | ratio | fastest peer
    rows: |
      `lt f32[2^25] f32[2^25]`                  | 37  | 98%  | 1.44 | NumPy
      `lt f16[2^25] f16[2^25]`                  | 43  | 94%  | 2.89 | PyTorch
      `lt f32[2^25] 0.5`                        | 42  | 92%  | 1.60 | NumPy
      `lt f16[2^25] 0.5`                        | 48  | 83%  | 4.97 | PyTorch
      `lt f16[4096,4096] f16[4096]`             | 44  | 45%  | 6.88 | PyTorch
      `lt f16[4096,4096] f32[4096,4096]`        | 62  | 81%  | 9.96 | PyTorch
      `lt f16[4096,4096]`, one side transposed  | 15  | 14%  | 6.39 | PyTorch
      `lerp f32[2^25]`, tensor weight           | 60  | 97%  | 1.27 | PyTorch
      `lerp f16[2^25]`, tensor weight           | 44  | 81%  | 1.43 | PyTorch
      `lerp f32[2^25]`, weight 0.3              | 57  | 91%  | 1.44 | PyTorch
      `lerp f16[2^25]`, weight 0.3              | 59  | 91%  | 1.50 | PyTorch
      `lerp bf16[4096,4096]`, weight `[4096,1]` | 48  | 102% | 1.53 | PyTorch
      `lt f32[2^18] f32[2^18]`                  | 108 | 80%  | 1.55 | NumPy
      `lt f16[2^18] f16[2^18]`                  | 96  | 62%  | 7.86 | PyTorch
      `lerp f32[2^18]`, weight 0.3              | 140 | 94%  | 1.09 | PyTorch
      `lerp f16[2^18]`, weight 0.3              | 67  | 64%  | 1.67 | PyTorch
      `lt f32[2^12] f32[2^12]`                  | 71  | 57%  | 1.12 | NumPy
      `lt f16[2^12] f16[2^12]`                  | 45  | 34%  | 6.26 | PyTorch
      `lerp f32[2^12]`, weight 0.3              | 80  | 83%  | 2.44 | PyTorch
      `lerp f16[2^12]`, weight 0.3              | 31  | 23%  | 2.78 | PyTorch
    notes: |
      Over all 28 cases that the second command times, the geometric mean of the ratios is 2.5 and the
      lowest is 1.00. Part of an input of tens of megabytes stays in this processor's caches.

  small-calls-cpu:
    hardware: zen3-peers
    command: [build/bin/cpu_call_cost, scripts/bench lt lerp --device cpu]
    columns: called from | latency | ratio | peer
    rows: |
      C                                      | 97–128 ns    | 4.5–15  | NumPy
      Python, on NumPy arrays with `out=`    | 0.30–0.34 µs | 4.0–11  | PyTorch
      Python, on NumPy arrays                | 0.63–0.69 µs | 2.1–5.7 | PyTorch
      Python, on PyTorch tensors with `out=` | 0.77–0.93 µs | 1.5–4.7 | PyTorch
      Python, on PyTorch tensors             | 1.25–1.39 µs | 1.0–2.9 | PyTorch
    notes: |
      The C call takes 11 to 20 times as long as calling its kernel through a function pointer. PyTorch 2.11
      lacks a function that reads a tensor quickly, and there a call on three tensors takes 0.3 µs more.

  threads:
    hardware: zen5
    command: python -m peers.threads --calls 1001
    runs: Each figure is the median of three runs.
    columns: when the call is made | median, µs | 90th percentile, µs | median on one thread, µs
    rows: |
      back to back, on idle cores                                           | 27  | 53  | 50
      1 ms after the previous call                                          | 31  | 46  | 53
      20 ms after the previous call, with cold caches and a sleeping worker | 215 | 279 | 246
      while another process spins on each core                              | 53  | 70  | 53
      the same, with PyTorch loaded                                         | 53  | 61  | 51
      after a matrix product in PyTorch                                     | 29  | 31  | 50
    notes: The next matrix product takes 175 µs, whether the call used one thread or two.

  # ---- layout.md ----

  layout-h100:
    hardware: h100
    command: scripts/bench copy --device cuda
    runs: The figures are from one run, and the shares are of 3,183 GB/s.
    columns: case | kernel | GB/s | share | ratio to eager | ratio to `torch.compile`
    rows: |
      `f32[8192,8192]@1,0`                 | tiled  | 2,897 | 91.0% | 2.95 | 1.03
      `f16[8192,8192]@1,0`                 | tiled  | 2,847 | 89.4% | 5.37 | 1.09
      `f16[8193,8191]@1,0`                 | boxed  | 2,801 | 88.0% | 5.36 | 1.58
      `bf16[8,32,128,4096]@0,1,3,2`        | tiled  | 2,971 | 93.3% | 5.50 | 1.00
      `bf16[8,32,4096,128]@0,2,1,3`        | packed | 2,930 | 92.1% | 2.00 | 1.00
      `f16[64,56,56,256]@0,3,1,2`          | tiled  | 2,923 | 91.8% | 4.95 | 1.00
      `f32[128,3,224,224]@0,2,3,1`         | boxed  | 2,919 | 91.7% | 1.22 | 1.05
      `f32[32,28,24,12,16,20]@4,2,5,1,3,0` | tiled  | 2,854 | 89.7% | 11.7 | 1.03
    notes: |
      - By Nsight Compute, bank conflicts cause at most 1.5% of the shared-memory wavefronts in the tiled
        cases. In the boxed cases they cause 22% at the odd size, and 1.1% with three channels.
      - The default wide read is 1.10 times as fast as `cuda.tile_read=straight` on `u8[16384,16384]@1,0`. On
        the four tiled cases above the two are within 1%, because memory bandwidth is the limit, although the
        straight read takes twice the wavefronts in `f16`.

  layout-h100-irregular:
    hardware: h100
    command: opdock bench --device cuda CASE
    columns: case | share
    rows: |
      `copy f32[8191,8193]@1,0 dtype=f16`        | 91%
      `copy u8[512,3,224,224]@0,2,3,1 dtype=f32` | 90%
      `copy f16[8192,8192]@1,0+1`                | 88%
      `copy u8[16383,16385]@1,0`                 | 86%
      `lt f16[8191,8193]@1,0 f16[8191,8193]`     | 84%
      `lt u8[16383,16385]@1,0 u8[16383,16385]`   | 66%
      `lt f32[403,401,405]@2,1,0 0.5`            | 61%

  permutes-h100:
    hardware: h100
    command: python -m peers.permutes
    columns: cases | median share | lowest share
    rows: |
      50 random permutes of rank 2 to 6 with any lengths, in `f16` and `f32`, 200 MB per tensor | 89.1% | 78.0%

  layout-cpu:
    hardware: zen3-peers
    command: scripts/bench copy --device cpu # lists the first nine; name the two casts as cases
    runs: The figures are from one run. Other virtual machines change times by up to half.
    columns: case | GB/s | ratio to PyTorch | ratio to NumPy
    rows: |
      `f32[4096,4096]@1,0`                | 28 | 3.48 | 29
      `f16[4096,4096]@1,0`                | 15 | 2.48 | 29
      `f16[4097,4095]@1,0`                | 15 | 2.76 | 15
      `bf16[2,32,128,4096]@0,1,3,2`       | 14 | 3.08 | 4.9
      `bf16[2,32,4096,128]@0,2,1,3`       | 28 | 1.33 | 4.7
      `f16[16,56,56,256]@0,3,1,2`         | 12 | 1.01 | 1.9
      `f32[32,3,224,224]@0,2,3,1`         | 34 | 1.66 | 2.5
      `f32[32,28,24,12,4,20]@4,2,5,1,3,0` | 18 | 10.3 | 21
      `f32[2^25]`                         | 40 | 1.47 | 2.1
      `f32[2^24] dtype=f16`               | 41 | 1.31 | 22
      `f32[4096,4096]@1,0 dtype=f16`      | 20 | 11.8 | 15
    notes: |
      Over the first eight rows, the geometric mean of the ratios to PyTorch is 2.5.

  # ---- selection.md ----

  topk-h100:
    hardware: h100
    command: scripts/bench topk --device cuda
    runs: The figures are from one run.
    columns: shape | k | µs | ratio to `torch.topk`
    rows: |
      `[1,256]`     | 8    | 1.9 / 1.5   | 5.0 / 6.1
      `[16384,8]`   | 2    | 2.1 / 1.8   | 18 / 21
      `[16384,64]`  | 6    | 5.1 / 3.5   | 12 / 18
      `[16384,256]` | 8    | 11.3 / 8.2  | 18 / 25
      `[65536,128]` | 8    | 20.8 / 13.8 | 21 / 32
      `[4096,1024]` | 32   | 16.2 / 13.4 | 8.2 / 6.8
      `[2048,8192]` | 32   | 33.1 / 21.7 | 8.1 / 7.9
      `[64,131072]` | 50   | 19.6 / 13.5 | 8.0 / 8.1
      `[64,131072]` | 2048 | 36.0 / 30.8 | 4.7 / 3.9
      `[1,131072]`  | 50   | 6.7 / 6.4   | 8.2 / 5.7
      `[1,2^24]`    | 1024 | 53.4 / 36.9 | 6.4 / 5.6
    notes: |
      The geometric mean of the ratios is 9.7.

  partition-h100:
    hardware: h100
    command: scripts/bench partition argpartition --device cuda
    runs: The figures are from one run.
    columns: case | kth | µs | ratio to CuPy | ratio to `torch.sort`
    rows: |
      `partition f32[16384,256]`    | 8    | 32  | 5.6 | 12
      `partition f32[16384,256]`    | 128  | 31  | 47  | 13
      `partition f32[2048,8192]`    | 32   | 112 | 7.3 | 13
      `partition f32[2048,8192]`    | 4096 | 105 | 55  | 14
      `partition f32[1,2^24]`       | 1024 | 200 | 31  | 4.5
      `partition f32[1,2^24]`       | 2^23 | 200 | 31  | 4.5
      `argpartition f32[16384,256]` | 8    | 29  | 19  | 13
      `argpartition f32[16384,256]` | 128  | 28  | 71  | 14
      `argpartition f32[2048,8192]` | 32   | 105 | 20  | 14
      `argpartition f32[2048,8192]` | 4096 | 101 | 77  | 14
      `argpartition f32[1,2^24]`    | 1024 | 223 | 37  | 4.1
      `argpartition f32[1,2^24]`    | 2^23 | 224 | 36  | 4.1

  sort-h100:
    hardware: h100
    command: scripts/bench sort argsort --device cuda
    runs: The figures are from one run.
    columns: op | shape | µs | ratio to `torch.sort`
    rows: |
      `sort`    | `[16384,256]` | 45 / 26   | 8.7 / 9.5
      `sort`    | `[2048,8192]` | 461 / 191 | 3.1 / 3.6
      `sort`    | `[1,2^24]`    | 626 / 228 | 1.4 / 1.9
      `argsort` | `[16384,256]` | 42 / 23   | 9.2 / 10
      `argsort` | `[2048,8192]` | 525 / 249 | 2.7 / 2.8
      `argsort` | `[1,2^24]`    | 859 / 347 | 1.1 / 1.3
    notes: One row of 2^24 64-bit elements sorts in about the same time as in PyTorch.

  moe-route-h100:
    hardware: h100
    command: scripts/bench moe_route --device cuda
    runs: The figures are from one run.
    columns: case | µs | ratio to `torch.compile`
    rows: |
      `[1,256]`, k 8, sigmoid, a bias, 4 of 8 groups     | 2.3 / 2.5   | 14 / 13
      `[16384,256]`, k 8, sigmoid, a bias, 4 of 8 groups | 17.2 / 17.4 | 34 / 33
      `[16384,128]`, k 8, softmax                        | 9.3 / 9.0   | 13 / 14
      `[16384,8]`, k 2, softmax                          | 2.7 / 2.5   | 16 / 18

  selection-h100-fallback:
    hardware: h100
    command: [scripts/bench --inputs KIND, python -m peers.routes measure]
    runs: The first two rows are from short CUDA graphs on one input, which may stay in L2.
    columns: calls | time over that of `cuda/sort`, at worst | worst case
    rows: |
      the `topk` cases above, on the four kinds of input          | 0.57 |
      the three partition shapes above, on those inputs           | 0.35 |
      5,000 random calls on those inputs                          | 1.7  | `topk bf16[1,131072] k=1909`, reversed; no other is over 1.5
      the 13,800 calls on long rows that the routes are fitted to | 1.13 | `bf16` `topk` with `k` near 2,048; 6 calls are over 1.05
    notes: |
      Ties and ordered input make `topk` take up to about twice as long as random input does. Of all 27,000
      calls that the routes are fitted to, 97% run within 5% of the fastest candidate.

  selection-cpu:
    hardware: zen3-peers
    command: scripts/bench topk partition argpartition sort argsort --device cpu
    runs: The figures are from one run. Other virtual machines change times by up to half.
    columns: shape | k or kth | `topk` | `partition` | `argpartition` | `sort` | `argsort`
    rows: |
      `[16384,64]`  | 6    | 5.8 (1.2 ms)  | 2.9 (0.71 ms) | 9.6 (0.84 ms) | 3.1 (0.67 ms) | 9.8 (0.84 ms)
      `[16384,256]` | 8    | 9.6 (2.3 ms)  | 5.4 (2.1 ms)  | 17 (3.0 ms)   | 2.2 (5.0 ms)  | 8.7 (5.8 ms)
      `[512,8192]`  | 32   | 4.7 (1.2 ms)  | 4.7 (1.4 ms)  | 5.4 (2.6 ms)  | 2.6 (8.4 ms)  | 4.8 (19 ms)
      `[16,131072]` | 50   | 7.0 (0.24 ms) | 5.3 (0.55 ms) | 6.0 (1.0 ms)  | 2.5 (5.2 ms)  | 5.1 (12 ms)
      `[1,2^24]`    | 1024 | 17 (3.0 ms)   | 2.2 (11 ms)   | 4.1 (19 ms)   | 2.1 (64 ms)   | 11 (143 ms)
    notes: |
      The fastest peer is PyTorch for the first four `topk` cases, and otherwise NumPy, which uses one
      thread. With `kth` in the middle of the row, the ratios are 2.6 to 4.2 for `partition` and 4.8 to 15
      for `argpartition`.

      On a processor with AVX-512, also time NumPy with `NPY_DISABLE_CPU_FEATURES="X86_V4 AVX512_ICL AVX512_SPR"`. Its
      AVX-512 code can be several times slower on long rows than its AVX2 code.

  moe-route-cpu:
    hardware: zen3-peers
    command: scripts/bench moe_route --device cpu
    runs: The figures are from one run. Other virtual machines change times by up to half.
    columns: case | ms | ratio to PyTorch
    rows: |
      `[16384,256]`, k 8, sigmoid, a bias, 4 of 8 groups | 8.6  | 6.9
      `[16384,128]`, k 8, softmax                        | 2.2  | 6.5
      `[16384,8]`, k 2, softmax                          | 0.35 | 3.8

  # ---- attention.md ----

  attention-h100:
    hardware: h100-cudnn
    command: scripts/bench attention --device cuda
    runs: The figures are from one run.
    columns: case | µs | TFLOP/s | ratio to cuDNN | transposed V, ratio to plain | transposed V, ratio to copy and cuDNN
    rows: |
      `[4,16,4096,128]`                                       | 875   | 628 | 1.09 | 1.03 | 1.33
      `[4,16,4096,128]`, causal                               | 453   | 606 | 1.26 | 1.01 | 1.71
      `[4,16,4096,128]`, with a random `bool[4096,4096]` mask | 1,271 | 433 | 1.38 |      |
      `[32,12,512,64]`, with a random `bool[32,1,1,512]` mask | 111   | 233 | 1.03 |      |
      `[4,32,4096,64]`                                        | 1,109 | 496 | 1.14 | 1.01 | 1.27
      `[16,16,1024,128]`, causal                              | 149   | 461 | 1.21 | 1.01 | 2.59
      decoding: `[16,32,1,128]` on `[16,8,8192,128]`          | 171   |     | 1.01 | 0.98 | 5.42
    notes: |
      - Long runs hold the card at its 700 W limit, with a median clock of 1.80 GHz out of 1.98. A few calls on
        an idle card reach 690 TFLOP/s on the first case, at the same ratio to cuDNN.
      - The first masked case is 3.3 times as fast as PyTorch's memory-efficient kernel. A padding mask
        takes up to a quarter less time than a random one.
      - The decoding case reads 3.15 TB/s, and 3.11 with a transposed V.
      - By Nsight Compute, `cuda/hopper` keeps the tensor cores busy for 78% of the first case. At head
        dimension 64 that falls to 58%, because the exponentials take as long as the matrix products.
      - `cuda/mma` reaches 340 TFLOP/s on the first case, and `xpu/tiled` 13.6 on `f32[2,8,2048,64]`.

  attention-h100-more:
    hardware: h100-cudnn
    command: scripts/bench CASE --device cuda
    runs: The figures are from one run.
    columns: case | µs | ratio to cuDNN
    rows: |
      `[8,12,1024,64]`, causal                     | 44   | 1.06
      decoding: `[8,32,4,128]` on `[8,8,8192,128]` | 91   | 2.27
      decoding: `[1,32,1,128]` on 1,024 keys       | 5.7  | 1.36
      decoding: `[1,32,1,128]` on 8,192 keys       | 13.7 | 1.35
    notes: |
      The decoding cases here, and the first table's cases with a plain V, take 0.82 to 1.00 times as long as in release 0.1.0.

  attention-h100-serving:
    hardware: h100-cudnn
    command: python -m peers.serving --samples 31
    runs: Each figure is from one run.
    columns: case | µs | ratio | to
    rows: |
      paged decoding, 1 x 128, 64 features    | 2.8 | 0.97 | contiguous
      paged decoding, 1 x 1024, 64 features   | 4.8 | 0.97 | contiguous
      paged decoding, 1 x 128, 128 features   | 3.1 | 1.01 | contiguous
      paged decoding, 1 x 1024, 128 features  | 5.8 | 0.99 | contiguous
      paged decoding, 1 x 32768               | 46  | 0.98 | contiguous
      fp8 decoding, 1 x 32768                 | 26  | 1.76 | bf16
      paged decoding, 64 x 4096               | 356 | 0.99 | contiguous
      fp8 decoding, 64 x 4096                 | 187 | 1.90 | bf16
      paged decoding, 64 x up to 4096         | 89  | 0.99 | contiguous
      fp8 decoding, 64 x up to 4096           | 59  | 1.52 | bf16
      paged decoding, 256 x up to 512         | 51  | 0.98 | contiguous
      fp8 decoding, 256 x up to 512           | 47  | 1.09 | bf16
      decoding, 16 x 256 of 16384 by a mask   | 13  | 0.66 | kv_len
      decoding, 63 x 16 and 1 x 32768         | 70  | 0.66 | the long one alone
      decoding, 16 x 8191, transposed V       | 206 | 1.86 | copying V
      paged prefill, 2048                     | 69  | 0.96 | contiguous
      paged prefill, 8192                     | 890 | 0.94 | contiguous
      fp8 prefill, 8192                       | 876 | 0.97 | bf16
      prefill, 8192, window of 1024           | 260 | 3.23 | no window
      prefill of 2048 and decoding, 63 x 2048 | 273 | 0.96 | two calls
      prefill of 2048 and decoding, 63 x 4096 | 444 | 0.97 | two calls
      softcap, 128 features, causal           | 508 | 0.89 | no softcap
      softcap, 256 features, causal           | 418 | 0.99 | no softcap
      `[4,16,4095,128]`, transposed V         | 958 | 1.00 | copying V
      `[4,16,4095,128]`, transposed V         | 882 | 1.35 | copying V, cuDNN
      `[32,12,197,64]`                        | 20  | 1.30 | cuDNN
      `[4,8,4096,192]`                        | 554 | 1.23 | cuDNN
      `[4,8,4096,192]`, causal                | 350 | 1.16 | cuDNN
      `[4,8,4096,256]`                        | 774 | 1.14 | cuDNN
      `[4,8,4096,256]`, causal                | 387 | 1.31 | cuDNN
    notes: |
      Samples of a few milliseconds vary with the card's clock, which its power limits: `softcap` at 128 features has ratios
      of 0.87 to 0.89. About 7 µs of a long decoding call do not depend on the cache's size: starting, the last tiles, and
      merging the parts. So fp8 gains less on one sequence than on a batch.

      The calls run back to back, so a long decoding call hides 1 to 3 µs by fetching its first keys during the call before. Behind
      a product that keeps memory busy, as in Llama, that gains nothing.

  attention-cpu:
    hardware: zen3-peers
    command: scripts/bench attention --device cpu
    runs: Each figure is from one run. Other virtual machines change times by up to half.
    columns: case | ms | ratio to PyTorch | transposed V, ratio to plain
    rows: |
      `[1,8,1024,64]`                                | 13 / 14   | 1.2 / 1.2 | 0.99 / 1.00
      `[1,8,1024,64]`, causal                        | 7.1 / 7.3 | 1.7 / 1.7 | 1.00 / 1.00
      `[1,8,1024,64]`, with a `bool[1024,1024]` mask | 14 / 15   | 1.3 / 1.2 |
      decoding: `[1,32,1,128]` on `[1,8,8192,128]`   | 3.1 / 1.9 | 4.3 / 13  | 1.05 / 0.94
    notes: |
      On a Zen 5, with `cpu/avx512` and `cpu/avx512bf16`, the first three cases have ratios of 2.4 to 6.3. On two cores
      of a Xeon, where both opdock and PyTorch use AMX, they have 1.3 to 1.8 in either dtype.

  attention-cpu-shapes:
    hardware: zen5
    command: python -m peers.cpu_attention shapes --samples 3 --seed SEED
    runs: Each row is from one run, taken 50 shapes at a time.
    columns: seed | shapes | least ratio to PyTorch | median ratio
    rows: |
      0 | 300 | 0.98 | 4.9
      1 | 300 | 1.13 | 4.8
    notes: The least ratios are of `f32` with one key, where both libraries mostly read `q` and write the output.

  attention-cpu-pages:
    hardware: zen3
    command: python -m peers.cpu_attention pages --samples 31
    runs: Each range is of three runs.
    columns: q | cache | paged time / contiguous, `f32` | the same, `bf16`
    rows: |
      `[1,32,1,128]`   | `[1,8,1024,128]` | 1.00–1.13 | 1.02–1.04
      `[1,32,1,128]`   | `[1,8,8192,128]` | 0.83–0.85 | 1.08–1.16
      `[16,32,1,64]`   | `[16,8,2048,64]` | 0.91–0.93 | 1.02–1.09
      `[1,32,4,128]`   | `[1,8,4096,128]` | 0.92–0.96 | 1.03–1.12
      `[1,8,1024,64]`  | `[1,8,1024,64]`  | 1.03      | 1.00–1.01
      `[1,32,128,128]` | `[1,8,2048,128]` | 1.05–1.06 | 1.01
    notes: |
      A large `f32` cache is faster in pages, whose heads this processor reads side by side. On a Zen 5 all rows are within
      1.07 but the third, which takes 1.06 to 1.18 times as long: it reads main memory more slowly in scattered pieces of 16 or
      32 KB than as one stream. With pages of 128 keys, such calls take at most 1.04 times as long on either.

  attention-cpu-serving:
    hardware: zen5
    command: python -m peers.cpu_attention GROUP --samples 15
    runs: Each figure is from one run.
    columns: group | call | plain call | time / plain call's
    rows: |
      `hidden` | decoding 256 of 16,384 keys, by a mask                  | by `kv_len`      | 1.02 / 1.04
      `hidden` | the same, with visible keys at both ends                | by `kv_len`      | 1.48 / 1.52
      `hidden` | the same, by `window`                                   | by `kv_len`      | 1.02 / 1.00
      `hidden` | `[1,8,1024,64]` with a triangular mask                  | causal           | 1.13 / 1.10
      `hidden` | `[1,8,1024,64]`, causal, with a window of 128           | causal           | 0.39 / 0.38
      `hidden` | `[1,8,1024,64]`, causal, with `softcap`                 | causal           | 1.12 / 1.23
      `ragged` | a prefill of 128 queries and 31 decodes                 | two calls        | 0.97 / 0.93
      `ragged` | decoding one entry of 16,384 keys and 15 of 64          | 16 of 1,084 keys | 1.01 / 1.01
      `caches` | decoding 8,192 keys of `f8e4m3`                         | q's dtype        | 0.42 / 1.11
      `caches` | decoding 8,192 keys of `f16` with a mask, from `f32`    | all `f32`        | 0.36
      `caches` | 128 such queries on 1,024 keys                          | all `f32`        | 1.05
      `caches` | the same, with `precision="half"`                       | all `f32`        | 0.60

  # ---- linear.md ----

  linear-cpu-one:
    hardware: zen5
    command: [python -m peers.linear 1B --precision int8 --weights WEIGHTS, opdock bench CASE]
    runs: >-
      Each range is of three runs. The ceiling moves between 42 and 81 GB/s from one second to the next, and
      the shares are lowest when it is high.
    columns: one token | GB in the chain | share of the limit, the chain | its `[128256,2048]` head alone
    rows: |
      `bf16`  | 2.47 | 94–95% | 97–104%
      `f32`   |      |        | 97–105%
      `8-bit` | 1.27 | 87–96% | 94–105%
      `4-bit` | 0.66 | 84–88% | 91–96%
      `Q4_0`  | 0.70 | 82–88% |
      `Q4_K`  | 0.71 | 85–90% |
      `Q6_K`  | 1.02 | 85–88% |
    notes: |
      A chain loses about 10 µs a call, in Python, in converting `x`, and in starting and joining the threads.
      The `bf16` chain is 1.1 to 1.2 times as fast as PyTorch's. Packing a chain's weights takes under 2 s.

      On a Zen 3, the `bf16` chain reaches 98% of the limit, `Q6_K` 70 to 87%, and the other quantised ones 81 to 94%.

  linear-cpu-many:
    hardware: zen3-peers
    command: python -m peers.linear 1B --layers 1 --tokens 512 --precision int8 --weights WEIGHTS
    runs: The figures are from one run. PyTorch's weight is `bf16` in every row but that of `f32`.
    columns: 512 tokens, one layer | ms | ratio to PyTorch
    rows: |
      `f32`    | 344 | 1.33
      `bf16`   | 351 | 8.4
      `packed` | 340 | 8.7
      `8-bit`  | 252 | 12
      `4-bit`  | 143 | 21
    notes: |
      PyTorch has no fast `bf16` product on this processor. On a Zen 5, where it has, the ratios are 2.7 to 2.8 in `f32`,
      1.05 to 1.16 in `bf16`, and 1.7 to 1.9 quantised. GGUF's layouts are timed [in llama.cpp](llama.md#speed).

  linear-xeon:
    hardware: xeon
    command: python -m peers.linear 1B --layers 1 --tokens 16,64,512 --precision int8 --weights WEIGHTS
    runs: >-
      The figures are from one run, and are ratios to PyTorch. Its weight is `bf16` in every row but that of
      `f32`.
    columns: one layer | 16 tokens | 64 tokens | 512 tokens
    rows: |
      `f32`    | 1.59 | 1.38 | 1.21
      `bf16`   | 1.31 | 1.27 | 1.50
      `packed` | 1.08 | 1.20 | 1.63
      `8-bit`  | 2.07 | 1.69 | 1.49
      `4-bit`  | 3.32 | 1.94 | 1.52
      `Q4_K`   | 1.50 | 1.47 | 1.62
    notes: |
      PyTorch uses AMX too. One layer fits in this processor's cache. With eight layers and 512 tokens, the ratios are 1.09 in
      `bf16`, 1.73 packed, and 2.07 in 4 bits.

  linear-cpu-few:
    hardware: zen5
    command: python -m peers.linear 1B --layers 4 --tokens 1,4,16,64 --precision int8 --weights bf16,packed,4-bit
    runs: Each figure is from one run, in ms, with its ratio to PyTorch's `bf16`.
    columns: tokens, four layers | `bf16` | `packed` | `4-bit`
    rows: |
      1  | 6.8 (1.15) | 6.5 (1.21) | 2.0 (4.0)
      4  | 8.5 (2.4)  | 7.1 (2.9)  | 2.2 (9.3)
      16 | 19 (1.5)   | 12 (2.4)   | 6.5 (4.2)
      64 | 42 (1.3)   | 41 (1.4)   | 22 (2.5)

  linear-h100:
    hardware: h100
    command: python -m peers.linear 1B 8B --device cuda --tokens 1,16 --weights WEIGHTS
    runs: Each figure is from one run.
    columns: chain | weights | one token, µs | share of the limit | ratio to PyTorch's `bf16` | time for 16 tokens, over one's
    rows: |
      1B | `bf16`  | 874   | 88.8% | 1.19 | 1.07
      1B | `8-bit` | 538   | 74.5% | 1.94 | 1.24
      1B | `4-bit` | 367   | 56.2% | 2.84 | 1.33
      1B | `Q4_K`  | 403   | 55.7% | 2.59 | 1.33
      8B | `bf16`  | 5,038 | 93.6% | 1.10 | 1.03
      8B | `8-bit` | 2,659 | 91.4% | 2.09 | 1.07
      8B | `4-bit` | 1,498 | 83.6% | 3.71 | 1.25
      8B | `Q4_K`  | 1,711 | 79.6% | 3.24 | 1.29
    notes: |
      The ceiling is 3,183 GB/s. Packing the 8B's weights takes 0.03 s.

  linear-h100-many:
    hardware: h100
    command: python -m peers.linear 1B 8B --device cuda --layers 2 --tokens 64,256,1024,4096
    runs: Each figure is from one run, and is a ratio to PyTorch's `bf16`. Pairs are the 1B / the 8B.
    columns: tokens | `bf16` | `8-bit` | `4-bit`
    rows: |
      64    | 1.00 / 1.00 | 1.00 / 1.20 | 1.06 / 1.27
      256   | 1.01 / 1.00 | 0.73 / 0.95 | 0.76 / 1.00
      1,024 | 1.00 / 1.00 | 0.71 / 0.76 | 0.74 / 0.79
      4,096 | 1.01 / 0.99 | 0.88 / 0.89 | 0.88 / 0.90

  # ---- decoder.md ----

  decoder-cpu:
    hardware: zen3-peers
    command: python -m peers.decoder --dtypes bf16 f32
    runs: Each time is the least of two runs, and so is each ratio.
    columns: case | µs | ratio to PyTorch
    rows: |
      `rmsnorm [1,4096]`                      | 3.5 / 2.4     | 7.6 / 8.0
      `rmsnorm [512,4096]`                    | 499 / 223     | 5.5 / 3.1
      `rmsnorm [16384,128]`                   | 536 / 268     | 5.7 / 2.7
      `add_rmsnorm [1,4096]`                  | 5.7 / 3.8     | 5.5 / 6.0
      `add_rmsnorm [512,4096]`                | 816 / 760     | 2.9 / 1.5
      `layernorm [1,4096]`                    | 3.9 / 2.6     | 1.7 / 2.2
      `layernorm [512,4096]`                  | 649 / 418     | 1.2 / 1.2
      `layernorm [16384,128]`                 | 862 / 408     | 1.4 / 1.8
      `softmax [1,4096]`                      | 4.3 / 3.5     | 1.4 / 1.6
      `softmax [512,4096]`                    | 788 / 804     | 1.9 / 1.8
      `softmax [16384,128]`                   | 909 / 623     | 1.5 / 1.8
      `rope [1,32,128]`                       | 3.2 / 2.5     | 6.3 / 7.3
      `rope [512,32,128]`                     | 327 / 379     | 4.2 / 5.2
      `rope_put [1,32+8+8,128]`               | 8.7 / 6.4     | 16 / 20
      `rope_put [512,32+8+8,128]`             | 1,194 / 1,212 | 5.0 / 8.9
      `sample [1,128256] top_k=50 top_p=0.9`  | 16 / 16       | 23 / 25
      `sample [1,128256] top_p=0.9`           | 243 / 229     | 53 / 49
      `sample [1,128256] temperature=0.7`     | 106 / 94      | 31 / 34
      `sample [1,128256] temperature=0`       | 12 / 11       | 47 / 12
      `sample [64,128256] top_k=50 top_p=0.9` | 470 / 856     | 17 / 6.1
      `sample [64,128256] top_p=0.9`          | 8,011 / 7,948 | 66 / 74
      `sample [64,128256] temperature=0.7`    | 3,549 / 3,412 | 62 / 62
      `sample [64,128256] temperature=0`      | 296 / 578     | 61 / 5.9
      `topk [64,16384] k=2048 sorted=false`   | 816 / 765     | 6.3 / 4.7
    notes: |
      With a filter, `sample` has the temperature 0.7. Its 64 rows of `f32` are 33 MB, so with `top_k` or a temperature
      of 0 it is bound by reading them. The ratio with `top_k` moves between 6 and 13 with how much of them the shared L3
      keeps, and is 14 on two cores of a Xeon. The unsorted `topk` is 1.7 times as fast as the sorted one.

      The ratio of 1.5 for `add_rmsnorm` is from a run in which it took 10 ms, as it does when `malloc` maps each result anew.
      Four other runs gave 2.6 to 3.6. With `out=` nothing is allocated.

  moe-cpu:
    hardware: zen5
    command: python -m peers.decoder moe moe-4-bit
    runs: Each range is of two or three runs. The ceiling moves from one second to the next, and the times with it.
    columns: tokens | weights | ms | share of the limit | ratio to transformers
    rows: |
      1   | `bf16`  | 1.1–2.2   | 86–94% | 1.5–1.7
      1   | `4-bit` | 0.34–0.45 | 71–87% |
      64  | `bf16`  | 24–30     | 66–79% | 1.7–2.6
      64  | `4-bit` | 6.8–8.0   | 59–76% |
      512 | `bf16`  | 77–81     |        | 1.3–1.4
    notes: |
      One token in 4 bits reaches 87% of the limit on a Zen 3, and 84% on two cores of a Xeon.

  decoder-h100:
    hardware: h100
    command: python -m peers.decoder --device cuda
    runs: Each figure is from one run, in `bf16`.
    columns: case | µs | share of the limit | ratio to eager | ratio to `torch.compile`
    rows: |
      `rmsnorm [1,4096]`             | 1.4  |       | 3.10 | 1.33
      `rmsnorm [64,4096]`            | 1.6  |       | 3.92 | 1.67
      `rmsnorm [2048,4096]`          | 12.6 |       | 1.24 | 1.09
      `rmsnorm [65536,128]`          | 12.2 |       | 3.47 | 1.03
      `rmsnorm [16384,4096]`         | 90.2 | 93.6% | 1.38 | 1.02
      `add_rmsnorm [1,4096]`         | 1.4  |       | 3.80 | 1.47
      `add_rmsnorm [64,4096]`        | 2.1  |       | 3.55 | 1.70
      `add_rmsnorm [16384,4096]`     | 179  | 94.4% | 1.46 | 1.02
      `layernorm [1,4096]`           | 1.4  |       | 4.29 | 1.44
      `layernorm [64,4096]`          | 1.9  |       | 4.28 | 1.58
      `layernorm [65536,128]`        | 12.5 |       | 5.80 | 1.02
      `layernorm [16384,4096]`       | 89.9 | 93.8% | 1.36 | 1.11
      `softmax [1,4096]`             | 1.9  |       | 1.50 | 1.49
      `softmax [64,4096]`            | 2.4  |       | 1.55 | 1.48
      `softmax [65536,128]`          | 12.2 |       | 1.51 | 1.07
      `softmax [16384,4096]`         | 90.0 | 93.8% | 2.33 | 1.74
      `activate [1,4096]`, gated     | 0.9  |       | 3.24 | 1.41
      `activate [64,4096]`, gated    | 2.0  |       | 2.32 | 1.20
      `activate [16384,4096]`, gated | 131  | 96.5% | 1.70 | 1.02
      `rope [1,32,128]`              | 1.1  |       | 8.77 | 1.17
      `rope [64,32,128]`             | 1.3  |       | 11.3 | 1.81
      `rope [16384,32,128]`          | 90.5 | 93.2% | 8.76 | 1.03
      `rope_put [1,32+8+8,128]`      | 1.5  |       | 32.6 | 2.78
      `rope_put [64,32+8+8,128]`     | 2.3  |       | 30.4 | 2.93
      `rope_put [16384,32+8+8,128]`  | 137  | 92.1% | 17.7 | 1.05

  sample-h100:
    hardware: h100
    command: python -m peers.decoder sample --device cuda --dtypes bf16 f32
    runs: Each figure is from one run.
    columns: logits | options | µs | ratio to PyTorch's steps
    rows: |
      `[1,128256]`  | `top_k=50 top_p=0.9` | 6.7 / 7.3   | 11.6 / 14.4
      `[1,128256]`  | `top_p=0.9`          | 13.5 / 14.6 | 12.6 / 13.2
      `[1,128256]`  | `temperature=0`      | 5.5 / 6.0   | 4.7 / 5.2
      `[64,128256]` | `top_k=50 top_p=0.9` | 15.7 / 21.6 | 10.4 / 9.4
      `[64,128256]` | `top_p=0.9`          | 34.8 / 59.7 | 28.1 / 20.4
      `[64,128256]` | `temperature=0`      | 13.3 / 18.7 | 2.9 / 2.1
    notes: |
      An unsorted `topk` of 2,048 from `f32[512,16384]` takes 44 µs, which is 1.4 times as fast as a sorted one.

  moe-h100:
    hardware: h100-transformers
    command: python -m peers.decoder moe moe-4-bit --device cuda --no-compile
    runs: Each figure is from one run.
    columns: tokens | weights | µs | share of the limit | ratio to transformers
    rows: |
      1     | `bf16`  | 32.0  | 74.0% | 2.9
      1     | `4-bit` | 16.3  | 38.8% |
      64    | `bf16`  | 406   | 92.1% | 1.4
      64    | `4-bit` | 142   | 69.9% |
      4,096 | `bf16`  | 1,085 |       | 1.9
      4,096 | `4-bit` | 1,013 |       |

  # ---- collectives.md ----

  all-reduce-h100:
    hardware: h100
    command: python -m peers.ranks
    columns: size | µs | time over a bare barrier's
    rows: |
      a bare barrier: one store and one poll per rank | 1.7 / 2.1 / 3.0  |
      256 B                                           | 1.9 / 2.4 / 3.6  | 1.14 / 1.16 / 1.22
      4 KiB                                           | 2.0 / 2.8 / 4.1  | 1.19 / 1.30 / 1.40
      16 KiB                                          | 2.2 / 3.0 / 4.5  | 1.30 / 1.39 / 1.52
      256 KiB                                         | 2.9 / 4.9 / 10.0 |
      4 MiB                                           | 13 / 33 / 61     |
      32 MiB                                          | 108 / 213 / 407  |
    notes: |
      By `opdock bench --ranks N`, which counts 5 times the size for each rank, 32 MiB reaches
      98% / 99% / 104% of the ceiling. The share can exceed 100% because the staging buffers stay in L2.

  norms-h100:
    hardware: h100
    command: python -m peers.ranks
    columns: op | tokens | µs | ratio to eager | ratio to `torch.compile`
    rows: |
      `all_reduce_rmsnorm` | 1     | 3.6 / 5.1 / 6.9 | 2.3 / 1.9 / 2.0 | 1.27 / 1.12 / 1.08
      `all_reduce_rmsnorm` | 16    | 5.0 / 6.3 / 11  | 2.2 / 2.0 / 1.8 | 1.24 / 1.21 / 1.19
      `all_reduce_rmsnorm` | 128   | 8.7 / 13 / 27   | 1.6 / 1.6 / 1.4 | 1.08 / 1.26 / 1.28
      `all_reduce_rmsnorm` | 4,096 | 164 / 331 / 671 | 1.4 / 1.4 / 1.3 | 1.21 / 1.19 / 1.14
      `qk_norm`            | 1     | 3.2 / 3.7 / 4.6 | 13 / 12 / 13    | 2.74 / 2.73 / 2.66
      `qk_norm`            | 16    | 3.7 / 4.6 / 5.6 | 14 / 15 / 13    | 2.42 / 2.83 / 2.72
      `qk_norm`            | 128   | 5.4 / 6.7 / 8.6 | 11 / 11 / 10    | 2.21 / 2.18 / 2.10
      `qk_norm`            | 4,096 | 35 / 72 / 162   | 7.8 / 7.2 / 6.4 | 1.15 / 0.99 / 0.85

  all-reduce-cpu:
    hardware: zen3
    command: [mpirun -n 2 build/bin/mpi_all_reduce, mpirun -n 8 build/bin/mpi_all_reduce]
    runs: The figures are from one run. Times vary by up to half.
    columns: size | 2 ranks, µs | 2 ranks, ratio | 8 ranks on the two cores, ratio
    rows: |
      64 B    | 0.55   | 1.1 | 2.2
      1 KiB   | 0.87   | 1.5 | 3.5
      16 KiB  | 6.8    | 2.3 | 5.3
      256 KiB | 74     | 1.3 | 2.2
      4 MiB   | 1,198  | 1.3 | 1.9
      64 MiB  | 22,552 | 1.9 | 3.1
    notes: |
      The geometric mean of the ratios is 1.5 with two ranks, and 2.9 with eight.

  # ---- xpu.md ----

  xpu-cache-h100:
    hardware: h100
    command: time opdock check --device xpu CASE
    columns: device | cold caches, s | warm caches, s
    rows: |
      H100 | 0.75 | 0.39

  xpu-cache-pocl:
    hardware: zen5-pocl
    command: time opdock check --device xpu CASE
    columns: device | cold caches, s | warm caches, s
    rows: |
      PoCL | 1.1 | 0.05

  xpu-pointwise:
    hardware: h100
    command: opdock bench --quick --device DEVICE lt lerp copy
    columns: case | µs | ratio to the cuda plugin
    rows: |
      `lt f32[2^27] f32[2^27]`                           | 396    | 0.99
      `lt f32[2^27] 0.5`                                 | 222    | 0.98
      `lt f16[2^27] f16[2^27]`                           | 222    | 0.98
      `lt f16[2^27] 0.5`                                 | 136    | 0.97
      `lt f16[8192,8192] f16[8192]`                      | 70     | 0.96
      `lt f16[8192,8192] f32[8192,8192]`                 | 158    | 0.97
      `lt f16[8192,8192]`, one side transposed           | 118    | 0.95
      `lerp f32[2^27]`, tensor weight                    | 694    | 1.00
      `lerp f32[2^27]`, weight 0.3                       | 533    | 0.98
      `lerp f16[2^27]`, tensor weight                    | 351    | 0.99
      `lerp f16[2^27]`, weight 0.3                       | 270    | 0.97
      `lerp bf16[8192,8192]`, weight `[8192,1]`          | 137    | 0.97
      `copy f32[2^27]`                                   | 362    | 0.98
      the six tiled or packed [permutes](layout.md#h100) | 74–238 | 0.95–0.98
      `copy f16[8193,8191]@1,0`                          | 108    | 0.89
      `copy f32[128,3,224,224]@0,2,3,1`                  | 58     | 0.94
    notes: |
      Of 24 more cases with odd sizes, unaligned views or narrow elements, 22 have ratios of 0.81 to 1.30. The
      other two are transposed comparisons of odd size, which are limited by instruction count: 0.69 in `f16`
      and 0.70 in `u8`.

  xpu-topk:
    hardware: h100
    command: [opdock bench --quick --device xpu CASE, python -m peers.xpu CASE]
    runs: Each figure is from one run.
    columns: shape | k | µs | ratio to `torch.topk`
    rows: |
      `[1,256]`     | 8    | 6.8 / 6.9 | 1.4 / 1.4
      `[16384,8]`   | 2    | 7.0 / 7.4 | 5.4 / 5.1
      `[16384,64]`  | 6    | 9.3 / 7.1 | 6.7 / 8.8
      `[16384,256]` | 8    | 29 / 19   | 7.0 / 10
      `[65536,128]` | 8    | 51 / 32   | 8.7 / 14
      `[4096,1024]` | 32   | 54 / 33   | 2.5 / 2.8
      `[2048,8192]` | 32   | 49 / 48   | 5.5 / 3.6
      `[64,131072]` | 50   | 26 / 24   | 6.0 / 4.6
      `[1,2^24]`    | 1024 | 74 / 76   | 4.6 / 2.7
    notes: In `f32`, `sort` has a ratio of 5.3 on `[16384,256]`, and of 0.24 on `[1,2^24]`.

  xpu-decoder:
    hardware: h100
    command: opdock bench --quick --device DEVICE CASE
    runs: Each figure is from one run.
    columns: case | µs | ratio to the cuda plugin
    rows: |
      `linear` of one token by `bf16[14336,4096]`   | 45  | 0.90
      the same in 8 bits                            | 27  | 0.76
      the same in 4 bits                            | 20  | 0.59
      `moe` of one token, 8 experts of 768 on 2,048 | 43  | 0.73
      `rmsnorm bf16[16384,4096]`                    | 108 | 0.85
      `add_rmsnorm bf16[16384,4096]`                | 191 | 0.95
      `layernorm bf16[16384,4096]`                  | 139 | 0.66
      `rope bf16[16384,32,128]`                     | 113 | 0.85
      `sample f32[1,128256] top_k=50 top_p=0.9`     | 16  | 0.43
      `sample f32[64,128256] top_k=50 top_p=0.9`    | 29  | 0.74
      `sample f32[1,128256] top_p=0.9`              | 24  | 0.45
      `sample f32[64,128256] top_p=0.9`             | 82  | 0.56
      `topk f32[1,131072] k=50`                     | 13  | 0.55
      `topk f32[64,131072] k=50`                    | 27  | 0.76
      `topk f32[64,131072] k=2048`                  | 59  | 0.60
      `topk f32[1,2^24] k=1024`                     | 83  | 0.63
      `topk f32[64,131072] k=4096 sorted=false`     | 95  | 0.42
    notes: |
      A call through NVIDIA's OpenCL takes at least 6 µs, which bounds the ratios of the short ones. In Python, pass `out=`:
      allocating a large result on xpu takes longer than these kernels.

  xpu-flags-h100:
    hardware: h100
    command: python -m peers.xpu --flags lt
    columns: case | neither flag, µs | `compare_fusion` | `fp16_fast` | both
    rows: |
      `lt f16[2^27] f16[2^27]`                 | 223 | 1.00 | 0.97 | 1.00
      `lt f16[2^27] 0.5`                       | 137 | 1.00 | 0.88 | 1.00
      `lt f16[8192,8192] f16[8192]`            | 70  | 1.00 | 0.76 | 1.00
      `lt f16[8192,8192]`, one side transposed | 126 | 1.04 | 0.94 | 1.07
    notes: |
      With an `f32` input, every speedup is 1.00. Memory bandwidth is the limit, and the H100 widens a half in
      one instruction, so `fp16_fast` without `compare_fusion` is a loss.

  xpu-flags-pocl:
    hardware: zen5-pocl
    command: python -m peers.xpu --flags CASE
    columns: case | neither flag, ms | `compare_fusion` | `fp16_fast` | both
    rows: |
      `lt f16[2^25] f16[2^25]`                 | 32  | 1.10 | 0.82 | 6.99
      `lt f16[2^25] 0.5`                       | 32  | 1.08 | 1.01 | 7.46
      `lt f16[4096,4096] f16[4096]`            | 16  | 1.04 | 0.83 | 6.34
      `lt f16[4096,4096]`, one side transposed | 22  | 1.06 | 0.80 | 1.74
      `lt f16[4096,4096] f32[4096,4096]`       | 2.9 | 1.03 | 0.95 | 0.99
      `lt f32[2^25] f32[2^25]`                 | 7.1 | 1.16 | 0.92 | 0.97
    notes: |
      On PoCL the flags help only together, and only on `f16` inputs. In the last two rows `fp16_fast` changes
      no code, so those rows also show the noise.

  # ---- torch.md ----

  torch-cpu:
    hardware: zen3-peers
    command: python -m peers.dropin MODE # for models, add --models, --contexts 16 1500 and --tokens 32
    runs: The last two rows are from a Zen 5.
    columns: mode | work | ms with opdock off | speedup
    rows: |
      `models`   | SmolLM2-135M, 32 tokens after a prompt of 16                            | 2,040 / 1,400  | 1.58 / 1.42
      `models`   | SmolLM2-135M, 32 tokens after a long prompt of 1,500                    | 5,640 / 20,400 | 1.24 / 4.56
      `steps`    | sampling: `topk` 50 of `[64,131072]`, softmax and `multinomial`         | 6.9 / 8.0      | 3.9 / 5.8
      `steps`    | an expert router: softmax, `topk` 8 and renormalising, on `[16384,256]` | 25 / 26        | 6.0 / 5.7
      `steps`    | `softmax` of `[512,4096]`                                               | 1.2 / 1.2      | 2.0 / 1.7
      `steps`    | `layer_norm` of the same                                                | 0.59 / 0.61    | 1.5 / 1.0
      `steps`    | `rms_norm` of the same                                                  | 1.6 / 2.3      | 4.1 / 4.9
      `steps`    | `linear` of `[8,4096]` by `[4096,4096]`                                 | 8.5 / 13       | 2.3 / 5.0
      `compiled` | attention on `[1,6,1500,64]`, compiled by inductor                      | 33 / 33        | 2.6 / 4.6
      `unseen`   | 500 random calls, of which opdock takes 376                             |                | a median of 3.8 on those, and at least 0.91 on all

  torch-h100:
    hardware: h100
    command: python -m peers.dropin MODE --device cuda
    columns: mode | work | ms with opdock off | speedup
    rows: |
      `models` | the shape of Llama 3.2 1B in `bf16`, 64 tokens after a prompt of 128 | 1,070       | 1.07
      `models` | the same with the shape of Llama 3 8B                                | 1,850       | 1.01
      `models` | the same with a quarter of Qwen3-30B-A3B                             | 1,390       | 1.01
      `steps`  | sampling, eager                                                      | 0.20 / 0.16 | 3.1 / 2.5
      `steps`  | sampling, in a CUDA graph                                            | 0.17 / 0.14 | 4.5 / 4.5
      `steps`  | the expert router, eager                                             | 0.22 / 0.22 | 7.3 / 6.9
      `steps`  | the expert router, in a CUDA graph                                   | 0.22 / 0.21 | 8.5 / 10
      `unseen` | 500 random calls, of which opdock takes 358                          |             | a median of 2.1 on those, and at least 0.91 on all

  # ---- tuning.md ----

  routing-cpu:
    hardware: zen5
    command: python -m peers.unseen --seed N # 51 and 52
    columns: routed by | cases of 100 within 5% of the fastest candidate | time over the fallback kernel's, at worst
    rows: |
      built-in priorities             | 89, 93 | 1.21, 1.02
      a profile of the draws' classes | 93, 94 | 1.35, 0.98
    notes: |
      Most misses are between `cpu/avx512` and `cpu/avx2`, each of which leads on some calls of a class. The
      worst takes 1.35 times as long as the fastest candidate. The profile was made from the typical cases of
      the 126 classes that the draws fall in, which takes three and a half minutes and changes 20 routes.

  routing-h100:
    hardware: h100
    command: python -m peers.unseen --device cuda --seed N # from 51 on
    columns: routed by | cases of 100 within 5% of the fastest candidate | time over the fallback kernel's, at worst
    rows: |
      built-in priorities                      | 97, 99, 98, 96 | 1.00 in each
      built-in priorities, with `--dtype bf16` | 98             | 1.00
      a profile of the 222 smallest classes    | 98, 99         | 1.00 in each
    notes: |
      Most misses are copies and short rows that take a few microseconds. The worst, at 2.6 times the fastest
      candidate's time, is a copy that stays on the fallback kernel because the faster kernel loses on other
      calls of its class. Tuning the 222 smallest classes takes 150 s. The others have not been tuned there.

  # ---- jax.md ----

  jax-cpu:
    hardware: zen5-jax
    command: python -m peers.jax_calls
    runs: Each figure is the median of three runs. On one core, the first ratio is 8.4.
    columns: case | opdock, ms | JAX, ms | ratio
    rows: |
      `topk` 50 of `[64,131072]`, beside `jax.lax.top_k` | 0.64   | 10.5   | 17
      the same, as `vmap` over the rows                  | 0.62   | 10.5   | 17
      `topk` 8 of `[16384,256]`                          | 1.2    | 19     | 16
      `sort` of `[64,4096]`, beside `jax.numpy.sort`     | 0.17   | 34     | 198
      `lt` of `[8]`                                      | 0.0045 | 0.0032 | 0.72

  jax-h100:
    hardware: h100-jax
    command: python -m peers.jax_calls --device cuda
    runs: The figures are from one run. A call of either costs about 0.05 ms on the host.
    columns: case | opdock, ms | JAX, ms | ratio
    rows: |
      `topk` 50 of `[64,131072]`, beside `jax.lax.top_k` | 0.059 | 1.10  | 19
      the same, as `vmap` over the rows                  | 0.059 | 1.10  | 19
      `topk` 8 of `[16384,256]`                          | 0.050 | 0.15  | 3.1
      `sort` of `[64,4096]`, beside `jax.numpy.sort`     | 0.048 | 0.047 | 0.97
      `lt` of `[8]`                                      | 0.049 | 0.048 | 0.98

  # ---- hosts.md ----

  start:
    hardware: zen5
    command: python -m peers.start
    runs: Each figure is the median of 41 runs.
    columns: with | ms | time over Python's | peak MiB
    rows: |
      no config            | 2.8 | 0.27 | 3.3
      a 126-route profile  | 4.1 | 0.37 | 3.9
      1,000 more manifests | 28  | 2.0  | 8.7
      2,000 more manifests | 54  | 3.7  | 14.2
      4,000 more manifests | 108 | 6.8  | 25.0

# A range runs from the lowest to the highest figure in some cells. It is a list of sources:
#
#   table         a key of the section above
#   columns       the headings whose cells count. Text in brackets within a cell does not
#   rows          optional: a regular expression that a row must contain
#   fastest_peer  optional: if true, the columns are rival peers, and only a row's lowest ratio counts

# The README's chart of whole models.
models:
  - op: 1B in bf16, decoding
    device: H100
    peer: eager transformers
    range: [{table: models-h100, columns: [ratio to transformers], rows: "^1B . `bf16"}]
  - op: 1B in int4, decoding
    device: H100
    peer: eager transformers
    range: [{table: models-h100, columns: [ratio to transformers], rows: "^1B . `int4"}]
  - op: 8B in bf16, decoding
    device: H100
    peer: eager transformers
    range: [{table: models-h100, columns: [ratio to transformers], rows: "^8B . `bf16"}]
  - op: 8B in int4, decoding
    device: H100
    peer: eager transformers
    range: [{table: models-h100, columns: [ratio to transformers], rows: "^8B . `int4"}]
  - op: MoE in bf16, decoding
    device: H100
    peer: eager transformers
    range: [{table: models-h100, columns: [ratio to transformers], rows: "^MoE . `bf16"}]
  - op: MoE in int4, decoding
    device: H100
    peer: eager transformers
    range: [{table: models-h100, columns: [ratio to transformers], rows: "^MoE . `int4"}]
  - op: 1B in bf16, decoding 32 sequences
    device: H100
    peer: compiled transformers
    range: [{table: models-h100-batches, columns: [ratio], rows: "1B .* a step"}]
  - op: 8B in bf16, decoding 32 sequences
    device: H100
    peer: compiled transformers
    range: [{table: models-h100-batches, columns: [ratio], rows: "8B .* a step"}]
  - op: 1B in BF16, decoding
    device: H100
    peer: llama.cpp
    range: [{table: llama-h100, columns: [decoding], rows: "^1B . `BF16"}]
  - op: 1B in Q4_K_M, a prompt
    device: H100
    peer: llama.cpp
    range: [{table: llama-h100, columns: [a prompt of 512], rows: "^1B . `Q4_K_M"}]
  - op: 1B in bf16, decoding
    device: CPU
    peer: transformers
    range: [{table: models-cpu, columns: [ratio to transformers], rows: "^`bf16"}]
  - op: 1B in int4, decoding
    device: CPU
    peer: transformers
    range: [{table: models-cpu, columns: [ratio to transformers], rows: "^`int4"}]
  - op: 1B in Q8_0, a prompt
    device: CPU
    peer: llama.cpp
    range: [{table: llama-cpu, columns: [a prompt of 512], rows: "^`Q8_0"}]
  - op: 1B in Q4_K_M, a prompt
    device: CPU
    peer: llama.cpp
    range: [{table: llama-cpu, columns: [a prompt of 512], rows: "^`Q4_K_M"}]

# The README's table of ops, and its chart.
headlines:
  - op: "[`topk`](docs/selection.md#h100)"
    device: H100
    peer: PyTorch
    range: [{table: topk-h100, columns: ["ratio to `torch.topk`"]}]
  - op: "[`partition`, `argpartition`](docs/selection.md#h100)"
    device: H100
    peer: CuPy or `torch.sort`
    range:
      - {table: partition-h100, columns: [ratio to CuPy, "ratio to `torch.sort`"], fastest_peer: true}
  - op: "[`sort`](docs/selection.md#h100)"
    device: H100
    peer: PyTorch
    range: [{table: sort-h100, columns: ["ratio to `torch.sort`"], rows: "`sort`"}]
  - op: "[`moe_route`](docs/selection.md#h100)"
    device: H100
    peer: "`torch.compile`"
    range: [{table: moe-route-h100, columns: ["ratio to `torch.compile`"]}]
  - op: "[transposes](docs/layout.md#h100)"
    device: H100
    peer: eager PyTorch
    range: [{table: layout-h100, columns: [ratio to eager]}]
  - op: "[transposes](docs/layout.md#h100)"
    device: H100
    peer: "`torch.compile`"
    range: [{table: layout-h100, columns: ["ratio to `torch.compile`"]}]
  - op: "[comparisons, `lerp`](docs/performance.md#h100)"
    device: H100
    peer: eager PyTorch
    range: [{table: pointwise-h100, columns: [ratio to eager], rows: "`(lt|lerp) "}]
  - op: "[`attention`](docs/attention.md#h100), aligned, no mask"
    device: H100
    peer: cuDNN
    range:
      - {table: attention-h100, columns: [ratio to cuDNN], rows: "^(?!.*mask)"}
      - {table: attention-h100-more, columns: [ratio to cuDNN]}
      - {table: attention-h100-serving, columns: [ratio], rows: "\\| cuDNN"}
  - op: "[`linear`](docs/linear.md#speed-on-an-h100), one token, `bf16` to 4 bits"
    device: H100
    peer: PyTorch's `bf16`
    range: [{table: linear-h100, columns: ["ratio to PyTorch's `bf16`"]}]
  - op: "[`sample`](docs/decoder.md#speed-on-an-h100)"
    device: H100
    peer: PyTorch
    range: [{table: sample-h100, columns: ["ratio to PyTorch's steps"]}]
  - op: "[`moe`](docs/decoder.md#speed-on-an-h100)"
    device: H100
    peer: transformers
    range: [{table: moe-h100, columns: [ratio to transformers]}]
  - op: "[`all_reduce_rmsnorm`](docs/collectives.md#h100), ranks on one GPU"
    device: H100
    peer: eager PyTorch
    range: [{table: norms-h100, columns: [ratio to eager], rows: all_reduce_rmsnorm}]
  - op: "[`qk_norm`](docs/collectives.md#h100), ranks on one GPU"
    device: H100
    peer: eager PyTorch
    range: [{table: norms-h100, columns: [ratio to eager], rows: qk_norm}]
  - op: "[`topk`](docs/selection.md#cpu)"
    device: CPU
    peer: NumPy or PyTorch
    range: [{table: selection-cpu, columns: ["`topk`"]}]
  - op: "[`partition`, `argpartition`](docs/selection.md#cpu)"
    device: CPU
    peer: NumPy
    range: [{table: selection-cpu, columns: ["`partition`", "`argpartition`"]}]
  - op: "[`sort`](docs/selection.md#cpu)"
    device: CPU
    peer: NumPy
    range: [{table: selection-cpu, columns: ["`sort`"]}]
  - op: "[`moe_route`](docs/selection.md#cpu)"
    device: CPU
    peer: PyTorch
    range: [{table: moe-route-cpu, columns: [ratio to PyTorch]}]
  - op: "[transposes](docs/layout.md#cpu)"
    device: CPU
    peer: PyTorch
    range: [{table: layout-cpu, columns: [ratio to PyTorch], rows: "@"}]
  - op: "[comparisons, `lerp`](docs/performance.md#cpu)"
    device: CPU
    peer: NumPy or PyTorch
    range:
      - {table: pointwise-cpu, columns: [ratio]}
  - op: "[`attention`](docs/attention.md#cpu)"
    device: CPU
    peer: PyTorch
    range: [{table: attention-cpu, columns: [ratio to PyTorch]}]
  - op: "[`linear`](docs/linear.md#speed), 512 tokens"
    device: CPU
    peer: PyTorch
    range: [{table: linear-cpu-many, columns: [ratio to PyTorch]}]
  - op: "[`all_reduce`](docs/collectives.md#cpu), 2 ranks"
    device: CPU
    peer: Open MPI
    range:
      - {table: all-reduce-cpu, columns: ["2 ranks, ratio"]}

# The list under the README's table. Each {name} stands for a range.
summary:
  text: |
    - On the H100, large comparisons and `lerp` reach {share}% of the throughput of a bare loop that only
      reads, which is level with `torch.compile`.
    - A small call from C costs as much as one raw kernel launch on the H100, and {latency} ns on the CPU.
    - [Through OpenCL](docs/xpu.md#figures), comparisons, `lerp` and `copy` have {opencl} of the cuda plugin's speed.
    - With [`enable()`](docs/torch.md#figures), unchanged PyTorch code on the H100 runs a sampling step {sampling} times
      as fast, and an expert router {router} times. On the CPU, a small language model with a long prompt
      runs {model} times as fast.
  ranges:
    share: [{table: pointwise-h100, columns: [share], rows: "`(lt|lerp) "}]
    latency: [{table: small-calls-cpu, columns: [latency], rows: "^C "}]
    opencl: [{table: xpu-pointwise, columns: [ratio to the cuda plugin]}]
    sampling: [{table: torch-h100, columns: [speedup], rows: "sampling, eager"}]
    router: [{table: torch-h100, columns: [speedup], rows: "router, eager"}]
    model: [{table: torch-cpu, columns: [speedup], rows: long prompt}]
