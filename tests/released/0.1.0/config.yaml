config: 1
plugins:
  paths: [./plugins]
  require: [acme, toy]
  deny: [acme@1.3.0, cuda, xpu, cpu/mpi]
  probe: true
  probe_seconds: 300
device: [toy, cpu]
fallback: host
profile: [profile.yaml]
record: recorded.txt
environment: false
flags: {cpu.threads: 2, toy.level: 7}
rules:
  - {match: {op: [le, ge], device: cpu, dtype: f16}, use: cpu/portable, flags: {cpu.threads: 1}}
  - {match: {op: toy.probe, device: "toy:1", model: "*z200*"}, prefer: toy/second}
