# yaml-language-server: $schema=schemas/config.json
# A machine with no accelerator, shared by several workers.
config: 1
plugins:
  require: [cpu]
  deny: [cuda, xpu]            # so that not even `opdock list` starts their runtimes
device: cpu
profile: cpu-profile.yaml      # from `opdock tune`; until then, a warning
flags:
  cpu.threads: 8
rules:
  - {match: {op: [lt, le, gt, ge, eq, ne]}, flags: {cpu.threads: 4}}   # bound by memory sooner
