# yaml-language-server: $schema=schemas/config.json
# A machine that must have its GPUs: without them, opening fails instead of running slowly.
config: 1
plugins:
  require: [cuda]
device: cuda
fallback: none
profile: gpu-profile.yaml
trace: nvtx                    # ranges for Nsight Systems
# record: calls.txt            # for `opdock tune --cases calls.txt`
