# yaml-language-server: $schema=schemas/config.json
# One file for every machine. What it says of an absent plugin or device is inactive.
config: 1
plugins:
  paths: [vendor/current, vendor/previous]
  deny: [acme@1.4.*]           # a rollback: the version in vendor/previous loads instead
device: [cuda, xpu, cpu]
fallback: host
profile: [h100.yaml, a100.yaml, epyc.yaml]
flags:
  cpu.threads: 8
rules:
  - {match: {op: lt, dtype: f32}, prefer: acme}
  - {match: {op: [lt, le], device: xpu}, flags: {xpu.fp16_fast: false}}
  - {match: {device: cuda, model: "*A100*"}, flags: {cuda.block_warps: 16}}
