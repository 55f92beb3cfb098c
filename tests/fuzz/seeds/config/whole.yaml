config: 1
plugins: {paths: [/a, b], require: toy, deny: [acme@1.4.0, toy/never], probe: on, probe_seconds: 2.5}
device: [cuda, toy]
fallback: none
environment: no
profile: [/dev/null, /gone]
record: /calls
trace: nvtx
flags: {toy.level: 0x10, cpu.threads: "8"}
rules:
  - &one {match: {op: toy.probe, device: toy, dtype: [f32, bf16], model: "*A100*"}, prefer: [toy/second]}
  - {<<: *one, use: toy, flags: {toy.style: fancy}}
